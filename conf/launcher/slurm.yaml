# SLURM job arrays for the whole sweep. See docs/clusters.md.
name: slurm
partition: null
account: null
minutes: 240
gpus: 1
cpus: 4
memory_gb: 16
runs_per_job: 4
parallel_jobs: 64
max_requeues: 100
sbatch: {}
