# Distillation into a student that must remember what its teacher sees. To train the teacher:
#   kuberl run examples/data/cartpole-teacher.yaml --output runs/cartpole-teacher
apiVersion: kuberl.dev/v1alpha1
kind: RLTrainingJob
metadata:
  name: cartpole-student
spec:
  environment:
    id: CartPole-v1
    wrappers:
      - factory: cartpole_parts:split
  algorithm:
    bc:
      teacher: {run: {path: runs/cartpole-teacher}}
      learningRate: 3e-3
      sequenceLength: 16
      burnIn: 4
  model: {inputs: [positions], recurrent: {type: lstm, size: 64}, hidden: [64]}
  evaluation: {everyEnvSteps: 2000, episodes: 30}
  stop: {evaluationReturn: 500, envSteps: 200000}
