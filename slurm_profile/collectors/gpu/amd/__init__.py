"""AMD's GPUs, from the files of the amdgpu driver."""
