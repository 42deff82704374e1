extends: protogan-sample
out: runs/olympic
data: data.yaml
