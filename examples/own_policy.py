"""Writes a list scheduler as a policy, compares it with the built-in ones, and tests it on random problems."""

import networkx

import ggjit as gg
from ggjit.testing import check_schedule, compare_policies, random_devices, random_graph


def earliest_finish(problem):
    """Takes the node with the longest way to go, and gives it to the device on which it would end soonest."""
    graph, to_go = problem.graph, {}
    for node in reversed(list(networkx.topological_sort(graph))):
        seconds = graph.nodes[node]["seconds"].values()
        to_go[node] = sum(seconds) / len(seconds) + max((to_go[user] for user in graph.successors(node)), default=0)

    answer, ends, free = {}, {}, dict.fromkeys(problem.devices, 0.0)

    def end_on(node, device):
        edges = graph.in_edges(node, data="bytes")
        arrivals = (ends[need] + problem.copy_seconds(size, answer[need], device) for need, _, size in edges)
        return max([free[device], *arrivals]) + graph.nodes[node]["seconds"][device]

    for node in sorted(graph, key=to_go.get, reverse=True):
        ends[node], device = min((end_on(node, device), device) for device in graph.nodes[node]["seconds"])
        answer[node], free[device] = device, ends[node]
    return answer


if __name__ == "__main__":
    for seed in range(20):
        check_schedule(gg.schedule(random_graph(seed), devices=random_devices(seed), policy=earliest_finish))
    graphs = [random_graph(seed, nodes=30) for seed in range(5)]
    print(compare_policies(graphs, random_devices(1, count=3), ["default", "heft", "priority", earliest_finish]))
