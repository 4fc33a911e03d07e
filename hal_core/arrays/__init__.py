"""Device arrays: their creation, copies and exchange with other libraries."""
