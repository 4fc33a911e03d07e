"""Where memory is and how it gets elsewhere: the topology, pointers, other processes and other machines."""
