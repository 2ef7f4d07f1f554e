"""What the rig has for every engine: the stand-in GPU, the models, the load and the commands. See README.md."""
