"""What marks a graph of sampled members, whose own probabilities the formats hand out too."""

from demur_runtime.graph import Graph

MEMBER_PROBABILITY = "member_probability"  # members × rows × classes


def member_ports(graph: Graph) -> int:
    """How many members' probabilities the formats hand out. A regression's members stay inside."""
    return graph.members.get(MEMBER_PROBABILITY, 0)


def member_count(graph: Graph) -> int:
    """How many sampled members a graph holds: 0 for a distilled model."""
    return max(graph.members.values(), default=0)
