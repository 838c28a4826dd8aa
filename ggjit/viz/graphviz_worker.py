"""A script that reads a request from `graphviz.render`, and prints each result as a line of base64."""

import base64
import json
import sys


def main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    import pygraphviz

    for source in request["sources"]:
        graph = pygraphviz.AGraph(string=source)
        drawn = graph.draw(format=request["format"], prog="dot", args=request["options"])
        print(base64.b64encode(drawn).decode())


if __name__ == "__main__":
    main()
