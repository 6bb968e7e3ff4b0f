"""Ways to look at a graph and to keep it: text, differences, Graphviz and a save format."""
