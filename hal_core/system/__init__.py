"""The process and its operating system: forks, Ctrl-C, threads and shared libraries."""
