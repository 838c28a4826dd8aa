"""The loop IR, which stands between a graph's nodes and each target's code generator. It imports only `graph`.

    lowerings/   each op as an expression for one element of its result
    fuse         chooses the nodes that share a loop, and those that become a tuned kernel's epilogue
    assemble     builds that loop from their lowerings
    simplify     turns indices into offsets, and merges or splits axes
    divide       cuts a loop into several, when one launch could not share its work among threads
    specialize   unrolls short axes, and finds the interior that has no borders
    legalize     rewrites what a target lacks, with `math`, `angles`, `division`, `formulas` and `complexes`
    passes       orders the sweeps over a row

`verify`, `interpret` and `printer` check, run and show a loop at any of these stages.
"""

from ggjit.loops import lowerings

__all__ = ["lowerings"]
