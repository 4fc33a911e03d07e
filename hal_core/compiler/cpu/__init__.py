"""The passes for targets that loop over a group's items on one thread. `lower` lists them."""
