"""What the kernel tells of processes, cgroups and mounts."""
