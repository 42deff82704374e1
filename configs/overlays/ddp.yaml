# Every GPU of this machine. Add --trainer.num_nodes for several machines.
trainer:
  devices: auto
  strategy: ddp
