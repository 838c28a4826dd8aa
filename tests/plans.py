"""Reaches a plan's memory, which its public interface does not show."""


def memory_plan(plan):
    return plan._shown.memory_plan


def slots(plan):
    """The slot of each cell, in an ordinary call with every Dim at its bound."""
    return plan._contexts[0].runners[plan._schedule.fastest(plan._shown.sizes)].slots


def slot_of(plan, tensor, step):
    return slots(plan)[plan._shown.cell(tensor, step)]
