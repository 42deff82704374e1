extends: protogan
out: runs/olympic
data: data.yaml
