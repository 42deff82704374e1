#!/bin/bash
# Two machines with four GPUs each: `sbatch configs/launch/slurm.sbatch` from the checkout.
# --out must be on a file system that all machines share. A requeued job carries on from its checkpoints.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gres=gpu:4
#SBATCH --requeue
srun .venv/bin/python cli.py pipeline cub --data data/cub --out runs/cub --trainer.num_nodes 2 --trainer.devices 4
