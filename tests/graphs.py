"""What a graph holds, and what this process runs in its place."""

import contextlib

import tensorflow as tf
from tensorflow.python.eager import context

from seed_dist._src.backends.library import Task


def nodes_of(graph_def):
    """With those of its functions."""
    return [*graph_def.node, *(node for f in graph_def.library.function for node in f.node_def)]


def op_types(graph_def):
    return {node.op for node in nodes_of(graph_def)}


def needs_a_compiler_or_this_package(graph_def):
    """The nodes that do."""
    return [
        node.name
        for node in nodes_of(graph_def)
        if node.op.startswith(("Xla", "SeedDist"))
        or ("_XlaMustCompile" in node.attr and node.attr["_XlaMustCompile"].b)
    ]


class Ran:
    """The nodes of the graphs that were set up to run, after every rewrite."""

    nodes = ()

    @property
    def tasks(self):
        kernels = [node for node in self.nodes if node.op == "SeedDistKernel"]
        return sorted(Task(node.attr["task"].i) for node in kernels)

    @property
    def called(self):
        """The definition of each function that they call."""
        names = [node.attr["f"].func.name for node in self.nodes if "f" in node.attr]
        return list(map(context.get_function_def, names))

    @property
    def marked_calls(self):
        """Those that stand for a kernel, and yet ran as stock ops."""
        return [node.name for node in self.nodes if "_seed_dist_task" in node.attr]


@contextlib.contextmanager
def watching():
    """Gives a `Ran`, which is filled at the end, for functions that are first called within."""
    ran = Ran()
    context.enable_run_metadata()
    try:
        # The next op hands over the graphs of earlier eager ops too.
        tf.add(0, 0)
        context.export_run_metadata()
        yield ran
        functions = context.export_run_metadata().function_graphs
    finally:
        context.disable_run_metadata()
    ran.nodes = [node for f in functions for graph in f.partition_graphs for node in graph.node]
