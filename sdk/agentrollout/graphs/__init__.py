"""Assertions about a LangGraph `StateGraph`, compiled or not. They run no node and no model.

A node of a subgraph is named `outer:inner`.
"""

from agentrollout.graphs.assertions import (
    assert_all_reachable,
    assert_has_nodes,
    assert_no_dead_ends,
    assert_reaches,
    assert_retry_limit,
    assert_routes,
)

__all__ = [
    "assert_all_reachable",
    "assert_has_nodes",
    "assert_no_dead_ends",
    "assert_reaches",
    "assert_retry_limit",
    "assert_routes",
]
