"""GPUs, through their driver."""
