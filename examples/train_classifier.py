"""Trains a small network with Adam to tell three spirals apart. The weights and Adam's moments are states."""

import numpy as np

import ggjit as gg

random = np.random.default_rng(0)


def spirals(count):
    labels, radii = random.integers(3, size=count), random.uniform(0.1, 1, count)
    angles = 2 * np.pi * labels / 3 + 5 * radii + random.normal(0, 0.15, count)
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1), labels


def layer(inputs, outputs):
    weight = gg.state((outputs, inputs))
    weight.set(random.normal(0, (2 / inputs) ** 0.5, weight.shape))
    return weight, gg.state(outputs)


def logits(layers, x):
    for weight, bias in layers[:-1]:
        x = gg.relu(gg.linear(x, weight, bias))
    return gg.linear(x, *layers[-1])


def cross_entropy(layers, x, labels):
    return -gg.take_along_axis(gg.log_softmax(logits(layers, x)), labels[:, None], axis=1).mean()


def adam(weights, gradients, rate=0.01, first=0.9, second=0.999):
    """The writes to states that make one step."""
    count = gg.state(())
    yield (step := gg.assign(count, count + 1))
    for weight, gradient in zip(weights, gradients, strict=True):
        mean, square = gg.state(weight.shape), gg.state(weight.shape)
        mean = gg.assign(mean, first * mean + (1 - first) * gradient)
        square = gg.assign(square, second * square + (1 - second) * gradient**2)
        direction = mean / (1 - first**step) / (gg.sqrt(square / (1 - second**step)) + 1e-8)
        yield gg.assign(weight, weight - rate * direction)


layers = [layer(2, 64), layer(64, 64), layer(64, 3)]
batch = gg.Dim("batch", min=1, max=1000)
x, labels = gg.input("x", (batch, 2)), gg.input("labels", (batch,), "int64")

loss, gradients = gg.value_and_grad(cross_entropy)(layers, x, labels)
train = gg.compile(loss, updates=list(adam(sum(layers, ()), sum(gradients, ()))))
for number in range(501):
    points, classes = spirals(128)
    value = train(x=points, labels=classes)
    if number % 100 == 0:
        print(f"step {number}: loss {value:.3f}")

predict = gg.compile(gg.argmax(logits(layers, x), 1))  # it shares the states, so it has the trained weights
points, classes = spirals(1000)
accuracy = np.mean(predict(x=points) == classes)
print(f"accuracy on new points: {accuracy:.1%}")
assert accuracy > 0.97
