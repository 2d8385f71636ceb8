"""The screens for every day: the fleet, one node, and the doctor."""
