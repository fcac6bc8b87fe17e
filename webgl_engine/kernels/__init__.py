"""The tuned kernels, and the choice of their tilings."""
