"""The passes for targets that run a thread for each work-item. `lower` lists them."""
