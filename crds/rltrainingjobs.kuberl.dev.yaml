# Generated from api/kuberl_api by `python -m kuberl_api.codegen.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rltrainingjobs.kuberl.dev
spec:
  group: kuberl.dev
  scope: Namespaced
  names:
    kind: RLTrainingJob
    plural: rltrainingjobs
    singular: rltrainingjob
    shortNames:
    - rljob
    - rljobs
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.rollout.replicas
        statusReplicasPath: .status.rollout.replicas
        labelSelectorPath: .status.rollout.selector
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Steps
      type: integer
      jsonPath: .status.envSteps
    - name: Return
      type: number
      jsonPath: .status.meanReturn
    - name: Steps/s
      type: number
      jsonPath: .status.envStepsPerSecond
    - name: Rollout
      type: integer
      jsonPath: .status.rollout.ready
    - name: Attempt
      type: integer
      jsonPath: .status.attempt
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Evaluation
      type: number
      jsonPath: .status.evaluation.meanReturn
      priority: 1
    - name: Best
      type: number
      jsonPath: .status.bestEvaluation.meanReturn
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: 'A reinforcement-learning run: an environment, an algorithm, the pods that train it, and when
          to stop.'
        required:
        - spec
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 40 && !self.metadata.name.contains('.')
          message: metadata.name must have at most 40 characters and no dot, as pod names include it
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            required:
            - environment
            - algorithm
            - stop
            type: object
            x-kubernetes-validations:
            - message: 'stop.evaluationReturn needs evaluations, so add evaluation: {everyEnvSteps: 50000}'
              rule: '!has(self.stop.evaluationReturn) || has(self.evaluation)'
            - rule: 'has(self.environment) ? has(oldSelf.environment) && self.environment == oldSelf.environment
                : !(has(oldSelf.environment))'
              fieldPath: .environment
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.algorithm) ? has(oldSelf.algorithm) && self.algorithm == oldSelf.algorithm : !(has(oldSelf.algorithm))'
              fieldPath: .algorithm
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.model) ? has(oldSelf.model) && self.model == oldSelf.model : !(has(oldSelf.model))'
              fieldPath: .model
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.checkpoint) && has(self.checkpoint.resumeFrom) ? has(oldSelf.checkpoint) && has(oldSelf.checkpoint.resumeFrom)
                && self.checkpoint.resumeFrom == oldSelf.checkpoint.resumeFrom : !(has(oldSelf.checkpoint) && has(oldSelf.checkpoint.resumeFrom))'
              fieldPath: .checkpoint.resumeFrom
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.storage) ? has(oldSelf.storage) && self.storage == oldSelf.storage : !(has(oldSelf.storage))'
              fieldPath: .storage
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.code) ? has(oldSelf.code) && self.code == oldSelf.code : !(has(oldSelf.code))'
              fieldPath: .code
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            - rule: 'has(self.seed) ? has(oldSelf.seed) && self.seed == oldSelf.seed : !(has(oldSelf.seed))'
              fieldPath: .seed
              reason: FieldValueForbidden
              message: is immutable. Create a new job to change it
            properties:
              environment:
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: id, factory, vectorFactory'
                  rule: '(has(self.id) ? 1 : 0) + (has(self.factory) ? 1 : 0) + (has(self.vectorFactory) ? 1 : 0)
                    == 1'
                - message: atari applies to a game named by id, such as ALE/Pong-v5; a factory does its own preprocessing
                  rule: '!has(self.atari) || has(self.id)'
                description: 'What to train on, such as {id: CartPole-v1}. Immutable.'
                properties:
                  id:
                    maxLength: 256
                    pattern: ^([A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:)?[A-Za-z0-9_][A-Za-z0-9_./-]*$
                    type: string
                    description: A Gymnasium id. `module:Id-v0` imports the module first. Immutable.
                  factory:
                    maxLength: 256
                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                    type: string
                    description: '`module:callable`, called as (**kwargs) to make one gymnasium.Env, or a PettingZoo
                      parallel environment whose agents share one policy. Immutable.'
                  vectorFactory:
                    maxLength: 256
                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                    type: string
                    description: '`module:callable`, called as (num_envs, device, **kwargs) to make a vector environment,
                      of arrays or of tensors on that device. Immutable.'
                  kwargs:
                    description: Keyword arguments for the environment. Immutable.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  wrappers:
                    description: Each is called as (env, **kwargs), in order, on each environment or on a vectorFactory's
                      vector environment. Immutable.
                    maxItems: 32
                    type: array
                    items:
                      required:
                      - factory
                      type: object
                      properties:
                        factory:
                          description: '`module:callable`.'
                          maxLength: 256
                          pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                          type: string
                        kwargs:
                          description: Keyword arguments for it.
                          type: object
                          x-kubernetes-preserve-unknown-fields: true
                  atari:
                    type: object
                    description: 'The preprocessing of an ale-py game''s screen, which comes before `wrappers`.
                      Default: the standard one. Immutable.'
                    properties:
                      preprocess:
                        description: 'With false, the game is as ale-py makes it, and the other fields here are
                          not used. Immutable. Default: true.'
                        type: boolean
                      frameSkip:
                        description: 'Frames in one environment step. The last two are merged by their maximum.
                          Immutable. Default: 4.'
                        maximum: 64
                        minimum: 1
                        type: integer
                        format: int64
                      frameStack:
                        description: 'Steps'' grey frames in one observation. Immutable. Default: 4.'
                        maximum: 64
                        minimum: 1
                        type: integer
                        format: int64
                      screenSize:
                        description: 'The side of a frame, in pixels. Immutable. Default: 84.'
                        maximum: 256
                        minimum: 8
                        type: integer
                        format: int64
                      noopMax:
                        description: 'Each game starts with up to this many frames of doing nothing. Immutable.
                          Default: 30.'
                        maximum: 1000
                        minimum: 0
                        type: integer
                        format: int64
                  actionMaskKey:
                    description: 'The key, in a Dict observation or else in `info`, of a mask that is true for each
                      allowed discrete action. It is used if present. An empty key switches masks off. Immutable.
                      Default: "action_mask".'
                    maxLength: 128
                    type: string
                  imageMax:
                    maxProperties: 32
                    type: object
                    description: 'Makes each named Box an image, and gives its largest value, by which it is divided:
                      {obs: 10}, or {obs.camera: 255} for a part of a Dict. Default: the space''s type and bounds
                      decide. Immutable.'
                    additionalProperties:
                      maximum: 1.0e+30
                      type: number
                      minimum: 0
                      exclusiveMinimum: true
                  infoMetrics:
                    description: Keys of `info` whose numbers are reported, each as its mean over the steps that
                      gave it. Immutable.
                    maxItems: 32
                    type: array
                    items:
                      maxLength: 128
                      minLength: 1
                      type: string
              algorithm:
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: ppo, appo, impala, dqn, ddpg, sac, dreamerv3'
                  rule: '(has(self.ppo) ? 1 : 0) + (has(self.appo) ? 1 : 0) + (has(self.impala) ? 1 : 0) + (has(self.dqn)
                    ? 1 : 0) + (has(self.ddpg) ? 1 : 0) + (has(self.sac) ? 1 : 0) + (has(self.dreamerv3) ? 1 : 0)
                    == 1 || has(self.custom) && !has(self.ppo) && !has(self.appo) && !has(self.impala) && !has(self.dqn)
                    && !has(self.ddpg) && !has(self.sac) && !has(self.dreamerv3)'
                description: 'The algorithm and its settings, such as {ppo: {}}. Immutable.'
                properties:
                  ppo:
                    type: object
                    x-kubernetes-validations:
                    - message: 'learningRateSchedule: adaptive steers towards targetKl, so set that too (0.01 is
                        usual)'
                      rule: '!has(self.learningRateSchedule) || self.learningRateSchedule != ''adaptive'' || has(self.targetKl)'
                    description: 'Proximal policy optimisation. `ppo: {}` takes the defaults. Immutable.'
                    properties:
                      learningRate:
                        description: 'Adam''s step size, before any schedule. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      learningRateSchedule:
                        description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates). `adaptive`
                          changes the rate after each epoch to hold the KL divergence near targetKl. Immutable.
                          Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        - adaptive
                        type: string
                        maxLength: 8
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      entropyCoefficient:
                        description: 'The weight of the entropy bonus. Immutable. Default: 0.0.'
                        maximum: 100
                        minimum: 0
                        type: number
                      entropyCoefficientSchedule:
                        description: 'How entropyCoefficient falls over the run. Immutable. Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      valueCoefficient:
                        description: 'The weight of the value loss, a mean squared error. Immutable. Default: 0.5.'
                        maximum: 1000
                        minimum: 0
                        type: number
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 0.5.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      normalizeAdvantages:
                        description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks. Immutable.
                          Default: true.'
                        type: boolean
                      normalizeValues:
                        description: 'Learn values in units of their running mean and variance, so that the scale
                          of rewards does not matter. Immutable. Default: true.'
                        type: boolean
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      batchSize:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Environment steps gathered, over all ranks, before each round of updates.
                          It never follows the number of workers. Default: the size nearest to 2048 that divides.
                          Immutable.'
                        format: int64
                      fragmentLength:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Consecutive steps of one environment in a batch. Default: the length, 16 or
                          more, with which the present workers gather a batch soonest; with model.recurrent, 32
                          at most where one divides. Immutable.'
                        format: int64
                      minibatchSize:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Environment steps in one update, over all ranks. Default: about an eighth
                          of the batch. Immutable.'
                        format: int64
                      epochs:
                        description: 'Passes over each batch. Immutable. Default: 10.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                        format: int64
                      gaeLambda:
                        description: 'The trade between bias (0) and variance (1) in generalised advantage estimation.
                          Immutable. Default: 0.95.'
                        maximum: 1
                        minimum: 0
                        type: number
                      clipRange:
                        description: 'How far the probability ratio may leave 1 before its gradient is cut. Immutable.
                          Default: 0.2.'
                        maximum: 10
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRangeSchedule:
                        description: 'How clipRange falls over the run. Immutable. Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      targetKl:
                        maximum: 100
                        type: number
                        description: The KL divergence from the sampling policy to aim for. Without the adaptive
                          schedule, a batch's remaining epochs are skipped once an epoch exceeds 1.5 times this.
                          Immutable.
                        minimum: 0
                        exclusiveMinimum: true
                      overlap:
                        description: 'Workers sample the next batch during the updates, with the weights from before
                          them: a policy lag of exactly one. It helps when sampling and updates take similar times
                          and have cores of their own. Immutable. Default: false.'
                        type: boolean
                  appo:
                    type: object
                    description: IMPALA with PPO's clipped loss, a target network and several passes over each batch.
                      Immutable.
                    properties:
                      learningRate:
                        description: 'Adam''s step size, before any schedule. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      learningRateSchedule:
                        description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates). Immutable.
                          Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      entropyCoefficient:
                        description: 'The weight of the entropy bonus. Immutable. Default: 0.01.'
                        maximum: 100
                        minimum: 0
                        type: number
                      entropyCoefficientSchedule:
                        description: 'How entropyCoefficient falls over the run. Immutable. Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      valueCoefficient:
                        description: 'The weight of the value loss, a mean squared error. Immutable. Default: 0.5.'
                        maximum: 1000
                        minimum: 0
                        type: number
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 0.5.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      normalizeAdvantages:
                        description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks. Immutable.
                          Default: true.'
                        type: boolean
                      normalizeValues:
                        description: 'Learn values in units of their running mean and variance, so that the scale
                          of rewards does not matter. Immutable. Default: true.'
                        type: boolean
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      batchSize:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Environment steps in a batch, over all ranks. It never follows the number
                          of workers. Default: the size nearest to 512 that holds whole fragments. Immutable.'
                        format: int64
                      fragmentLength:
                        description: 'Consecutive steps of one environment in a batch. Immutable. Default: 32.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      vtraceLambda:
                        description: 'The trade between bias (0) and variance (1) in V-trace. On-policy it is GAE''s
                          lambda. Immutable. Default: 1.0.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rhoClip:
                        description: 'The cap on the importance weight of each step''s own error: V-trace''s rho-bar.
                          Immutable. Default: 1.0.'
                        maximum: 1000
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      traceClip:
                        description: 'The cap on the importance weights that carry errors back in time: V-trace''s
                          c-bar. Immutable. Default: 1.0.'
                        maximum: 1000
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      maxPolicyLag:
                        description: 'A fragment is discarded once this many batches have been trained on since
                          its weights were taken. Workers are held back so that few are. Immutable. Default: 16.'
                        maximum: 100000
                        minimum: 0
                        type: integer
                        format: int64
                      minibatchSize:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Environment steps in one update, over all ranks, in whole fragments. Default:
                          the batch. Immutable.'
                        format: int64
                      epochs:
                        description: 'Passes over each batch. Immutable. Default: 2.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                        format: int64
                      clipRange:
                        description: 'How far the probability ratio to the target network may leave 1 before its
                          gradient is cut. Immutable. Default: 0.2.'
                        maximum: 10
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      klCoefficient:
                        description: 'The weight of the KL divergence from the target network. With targetKl, the
                          weight to start from. Immutable. Default: 0.1.'
                        maximum: 1000
                        minimum: 0
                        type: number
                      targetKl:
                        maximum: 100
                        type: number
                        description: The KL divergence from the target network to aim for, by changing klCoefficient
                          at each of its updates. Immutable.
                        minimum: 0
                        exclusiveMinimum: true
                      targetUpdateEveryBatches:
                        description: 'Batches between copies of the policy to the target network. Immutable. Default:
                          2.'
                        maximum: 100000
                        minimum: 1
                        type: integer
                        format: int64
                  impala:
                    type: object
                    description: Sampling that overlaps learning, corrected by V-trace. Immutable.
                    properties:
                      learningRate:
                        description: 'Adam''s step size, before any schedule. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      learningRateSchedule:
                        description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates). Immutable.
                          Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      entropyCoefficient:
                        description: 'The weight of the entropy bonus. Immutable. Default: 0.01.'
                        maximum: 100
                        minimum: 0
                        type: number
                      entropyCoefficientSchedule:
                        description: 'How entropyCoefficient falls over the run. Immutable. Default: "constant".'
                        enum:
                        - constant
                        - linear
                        - cosine
                        type: string
                        maxLength: 8
                      valueCoefficient:
                        description: 'The weight of the value loss, a mean squared error. Immutable. Default: 0.5.'
                        maximum: 1000
                        minimum: 0
                        type: number
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 0.5.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      normalizeAdvantages:
                        description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks. Immutable.
                          Default: true.'
                        type: boolean
                      normalizeValues:
                        description: 'Learn values in units of their running mean and variance, so that the scale
                          of rewards does not matter. Immutable. Default: true.'
                        type: boolean
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      batchSize:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Environment steps in a batch, over all ranks. It never follows the number
                          of workers. Default: the size nearest to 512 that holds whole fragments. Immutable.'
                        format: int64
                      fragmentLength:
                        description: 'Consecutive steps of one environment in a batch. Immutable. Default: 32.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      vtraceLambda:
                        description: 'The trade between bias (0) and variance (1) in V-trace. On-policy it is GAE''s
                          lambda. Immutable. Default: 1.0.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rhoClip:
                        description: 'The cap on the importance weight of each step''s own error: V-trace''s rho-bar.
                          Immutable. Default: 1.0.'
                        maximum: 1000
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      traceClip:
                        description: 'The cap on the importance weights that carry errors back in time: V-trace''s
                          c-bar. Immutable. Default: 1.0.'
                        maximum: 1000
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      maxPolicyLag:
                        description: 'A fragment is discarded once this many batches have been trained on since
                          its weights were taken. Workers are held back so that few are. Immutable. Default: 16.'
                        maximum: 100000
                        minimum: 0
                        type: integer
                        format: int64
                  dqn:
                    type: object
                    description: Deep Q-learning, for one Discrete action. With several workers and prioritised
                      replay it is Ape-X. Immutable.
                    properties:
                      batchSize:
                        description: 'Environment steps in one update, over all ranks. Immutable. Default: 256.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      fragmentLength:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Steps that a worker takes in each environment before it sends them and gets
                          new weights. Default: enough for one update at replayRatio, and at most 32; with prioritised
                          replay, 32. Immutable.'
                        format: int64
                      replay:
                        type: object
                        description: The buffer, of which each rank holds an equal share. Immutable.
                        properties:
                          capacity:
                            description: 'Observations held, over all ranks. The last observation of each episode
                              takes a place too. Immutable. Default: 1000000.'
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            format: int64
                          saveInCheckpoints:
                            description: 'Store the buffer in every checkpoint. Without it, a resumed job samples
                              learningStarts steps before it updates. Immutable. Default: false.'
                            type: boolean
                          onDevice:
                            description: 'Keep observations on each rank''s GPU, if they fit half of its free memory.
                              If not, they stay on the host, with an Event. Immutable. Default: false.'
                            type: boolean
                          prioritized:
                            description: 'Replay steps in proportion to their errors (Schaul et al., arXiv:1511.05952).
                              Immutable. Default: false.'
                            type: boolean
                          alpha:
                            description: 'The power of the error in a step''s priority. With 0, replay is uniform.
                              Immutable. Default: 0.6.'
                            maximum: 10
                            minimum: 0
                            type: number
                          beta:
                            description: 'How fully importance weights undo the bias of prioritised replay. Immutable.
                              Default: 0.4.'
                            maximum: 1
                            minimum: 0
                            type: number
                      replayRatio:
                        description: 'Steps trained on for each step sampled, counted from learningStarts. Whichever
                          side is ahead waits for the other. With 0, both run freely. Immutable. Default: 0.0.'
                        maximum: 1000000000.0
                        minimum: 0
                        type: number
                      learningStarts:
                        description: 'Environment steps to gather before the first update. Immutable. Default: 1000.'
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        format: int64
                      publishEveryUpdates:
                        description: 'Updates between one set of weights for the workers and the next. Immutable.
                          Default: 1.'
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        format: int64
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      nStep:
                        description: 'Rewards summed before a target bootstraps. The sum stops at the end of an
                          episode. Immutable. Default: 3.'
                        maximum: 100
                        minimum: 1
                        type: integer
                        format: int64
                      learningRate:
                        description: 'Adam''s step size, for every network. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 10.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      tau:
                        description: 'How far the target networks move towards the trained ones, each time that
                          they do. Immutable. Default: 0.005.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      targetUpdateEveryEnvSteps:
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        description: 'Environment steps between moves of the target networks. Default: they move
                          at every update. Immutable.'
                        format: int64
                      double:
                        description: 'Choose the next action with the trained network, and value it with the target
                          network. Immutable. Default: true.'
                        type: boolean
                      dueling:
                        description: 'Predict a state''s value and its actions'' advantages apart. Immutable. Default:
                          true.'
                        type: boolean
                      exploration:
                        type: object
                        description: How often workers act at random. Immutable.
                        properties:
                          ladder:
                            type: boolean
                            description: 'Give each worker a rate of its own, as Ape-X does. Default: with prioritised
                              replay and two workers or more. Immutable.'
                          initial:
                            description: 'The chance of a random action at the start. Immutable. Default: 1.0.'
                            maximum: 1
                            minimum: 0
                            type: number
                          final:
                            description: 'The chance of a random action after decayEnvSteps. Immutable. Default:
                              0.05.'
                            maximum: 1
                            minimum: 0
                            type: number
                          decayEnvSteps:
                            description: 'Environment steps over which the chance falls, in a straight line. Immutable.
                              Default: 20000.'
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            format: int64
                          ladderTop:
                            description: 'On the ladder, worker i of N acts at random with chance ladderTop ^ (1
                              + ladderSpan * i / (N - 1)). Immutable. Default: 0.4.'
                            maximum: 1
                            type: number
                            minimum: 0
                            exclusiveMinimum: true
                          ladderSpan:
                            description: 'See ladderTop. Immutable. Default: 7.0.'
                            maximum: 100
                            minimum: 0
                            type: number
                  ddpg:
                    type: object
                    description: DDPG or TD3, for bounded Box actions. With several workers and prioritised replay
                      it is Ape-X. Immutable.
                    properties:
                      batchSize:
                        description: 'Environment steps in one update, over all ranks. Immutable. Default: 256.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      fragmentLength:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Steps that a worker takes in each environment before it sends them and gets
                          new weights. Default: enough for one update at replayRatio, and at most 32; with prioritised
                          replay, 32. Immutable.'
                        format: int64
                      replay:
                        type: object
                        description: The buffer, of which each rank holds an equal share. Immutable.
                        properties:
                          capacity:
                            description: 'Observations held, over all ranks. The last observation of each episode
                              takes a place too. Immutable. Default: 1000000.'
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            format: int64
                          saveInCheckpoints:
                            description: 'Store the buffer in every checkpoint. Without it, a resumed job samples
                              learningStarts steps before it updates. Immutable. Default: false.'
                            type: boolean
                          onDevice:
                            description: 'Keep observations on each rank''s GPU, if they fit half of its free memory.
                              If not, they stay on the host, with an Event. Immutable. Default: false.'
                            type: boolean
                          prioritized:
                            description: 'Replay steps in proportion to their errors (Schaul et al., arXiv:1511.05952).
                              Immutable. Default: false.'
                            type: boolean
                          alpha:
                            description: 'The power of the error in a step''s priority. With 0, replay is uniform.
                              Immutable. Default: 0.6.'
                            maximum: 10
                            minimum: 0
                            type: number
                          beta:
                            description: 'How fully importance weights undo the bias of prioritised replay. Immutable.
                              Default: 0.4.'
                            maximum: 1
                            minimum: 0
                            type: number
                      replayRatio:
                        description: 'Steps trained on for each step sampled, counted from learningStarts. Whichever
                          side is ahead waits for the other. With 0, both run freely. Immutable. Default: 0.0.'
                        maximum: 1000000000.0
                        minimum: 0
                        type: number
                      learningStarts:
                        description: 'Environment steps to gather before the first update. Immutable. Default: 1000.'
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        format: int64
                      publishEveryUpdates:
                        description: 'Updates between one set of weights for the workers and the next. Immutable.
                          Default: 1.'
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        format: int64
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      nStep:
                        description: 'Rewards summed before a target bootstraps. The sum stops at the end of an
                          episode. Immutable. Default: 1.'
                        maximum: 100
                        minimum: 1
                        type: integer
                        format: int64
                      learningRate:
                        description: 'Adam''s step size, for every network. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 10.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      tau:
                        description: 'How far the target networks move towards the trained ones, each time that
                          they do. Immutable. Default: 0.005.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      targetUpdateEveryEnvSteps:
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        description: 'Environment steps between moves of the target networks. Default: they move
                          at every update. Immutable.'
                        format: int64
                      exploration:
                        type: object
                        description: The noise on workers' actions. Until learningStarts they act at random instead,
                          unless the noise drifts. Immutable.
                        properties:
                          ladder:
                            type: boolean
                            description: 'Give each worker a rate of its own, as Ape-X does. Default: with prioritised
                              replay and two workers or more. Immutable.'
                          noise:
                            description: 'Independent at each step, or drifting, and then reset with each episode.
                              Immutable. Default: "gaussian".'
                            enum:
                            - gaussian
                            - ornsteinUhlenbeck
                            type: string
                            maxLength: 17
                          scale:
                            description: 'The standard deviation of each step''s new noise, where 1 is half the
                              range between an action''s bounds. Immutable. Default: 0.1.'
                            maximum: 100
                            minimum: 0
                            type: number
                          theta:
                            description: 'The share of Ornstein-Uhlenbeck noise that fades at each step. Immutable.
                              Default: 0.15.'
                            maximum: 1
                            type: number
                            minimum: 0
                            exclusiveMinimum: true
                          ladderBottom:
                            description: 'On the ladder, the noise of worker i of N is scale * ladderBottom ^ (i
                              / (N - 1)). Immutable. Default: 0.1.'
                            maximum: 1
                            type: number
                            minimum: 0
                            exclusiveMinimum: true
                      twinCritics:
                        description: 'Bootstrap from the lower of two critics, as TD3 does. Immutable. Default:
                          false.'
                        type: boolean
                      policyDelay:
                        description: 'Updates of the critics for each of the actor and the target networks. TD3
                          uses 2. Immutable. Default: 1.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                        format: int64
                      targetNoise:
                        description: 'The standard deviation of the noise that smooths the target action. TD3 uses
                          0.2. Immutable. Default: 0.0.'
                        maximum: 100
                        minimum: 0
                        type: number
                      targetNoiseClip:
                        description: 'The bound on that noise. Immutable. Default: 0.5.'
                        maximum: 100
                        minimum: 0
                        type: number
                  sac:
                    type: object
                    description: Soft actor-critic, for bounded Box actions. Immutable.
                    properties:
                      batchSize:
                        description: 'Environment steps in one update, over all ranks. Immutable. Default: 256.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      fragmentLength:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Steps that a worker takes in each environment before it sends them and gets
                          new weights. Default: enough for one update at replayRatio, and at most 32; with prioritised
                          replay, 32. Immutable.'
                        format: int64
                      replay:
                        type: object
                        description: The buffer, of which each rank holds an equal share. Immutable.
                        properties:
                          capacity:
                            description: 'Observations held, over all ranks. The last observation of each episode
                              takes a place too. Immutable. Default: 1000000.'
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            format: int64
                          saveInCheckpoints:
                            description: 'Store the buffer in every checkpoint. Without it, a resumed job samples
                              learningStarts steps before it updates. Immutable. Default: false.'
                            type: boolean
                          onDevice:
                            description: 'Keep observations on each rank''s GPU, if they fit half of its free memory.
                              If not, they stay on the host, with an Event. Immutable. Default: false.'
                            type: boolean
                          prioritized:
                            description: 'Replay steps in proportion to their errors (Schaul et al., arXiv:1511.05952).
                              Immutable. Default: false.'
                            type: boolean
                          alpha:
                            description: 'The power of the error in a step''s priority. With 0, replay is uniform.
                              Immutable. Default: 0.6.'
                            maximum: 10
                            minimum: 0
                            type: number
                          beta:
                            description: 'How fully importance weights undo the bias of prioritised replay. Immutable.
                              Default: 0.4.'
                            maximum: 1
                            minimum: 0
                            type: number
                      replayRatio:
                        description: 'Steps trained on for each step sampled, counted from learningStarts. Whichever
                          side is ahead waits for the other. With 0, both run freely. Immutable. Default: 256.0.'
                        maximum: 1000000000.0
                        minimum: 0
                        type: number
                      learningStarts:
                        description: 'Environment steps to gather before the first update. Immutable. Default: 1000.'
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        format: int64
                      publishEveryUpdates:
                        description: 'Updates between one set of weights for the workers and the next. Immutable.
                          Default: 1.'
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        format: int64
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.99.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      nStep:
                        description: 'Rewards summed before a target bootstraps. The sum stops at the end of an
                          episode. Immutable. Default: 1.'
                        maximum: 100
                        minimum: 1
                        type: integer
                        format: int64
                      learningRate:
                        description: 'Adam''s step size, for every network. Immutable. Default: 0.001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      maxGradientNorm:
                        description: 'Gradients are scaled down to this norm, after they are averaged over the ranks.
                          Immutable. Default: 10.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      tau:
                        description: 'How far the target networks move towards the trained ones, each time that
                          they do. Immutable. Default: 0.005.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      targetUpdateEveryEnvSteps:
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        description: 'Environment steps between moves of the target networks. Default: they move
                          at every update. Immutable.'
                        format: int64
                      initialTemperature:
                        description: 'The weight of the entropy bonus at the start. Immutable. Default: 1.0.'
                        maximum: 1000
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      tuneTemperature:
                        description: 'Change the temperature so as to hold the policy''s entropy at targetEntropy.
                          Immutable. Default: true.'
                        type: boolean
                      targetEntropy:
                        type: number
                        description: 'In nats, for actions scaled to lie between -1 and 1. Default: minus the number
                          of entries in an action. Immutable.'
                  dreamerv3:
                    type: object
                    description: Learns a model of the environment, and a policy inside that model. Immutable.
                    properties:
                      batchSize:
                        description: 'Environment steps in one update, over all ranks, in whole sequences. Immutable.
                          Default: 1024.'
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        format: int64
                      fragmentLength:
                        maximum: 67108864
                        minimum: 1
                        type: integer
                        description: 'Steps that a worker takes in each environment before it sends them and gets
                          new weights. Default: enough for one update at replayRatio, and at most 32; with prioritised
                          replay, 32. Immutable.'
                        format: int64
                      replay:
                        type: object
                        description: The buffer, of which each rank holds an equal share. Immutable.
                        properties:
                          capacity:
                            description: 'Observations held, over all ranks. The last observation of each episode
                              takes a place too. Immutable. Default: 1000000.'
                            maximum: 2147483647
                            minimum: 1
                            type: integer
                            format: int64
                          saveInCheckpoints:
                            description: 'Store the buffer in every checkpoint. Without it, a resumed job samples
                              learningStarts steps before it updates. Immutable. Default: false.'
                            type: boolean
                          onDevice:
                            description: 'Keep observations on each rank''s GPU, if they fit half of its free memory.
                              If not, they stay on the host, with an Event. Immutable. Default: false.'
                            type: boolean
                      replayRatio:
                        description: 'Steps trained on for each step sampled, counted from learningStarts. Whichever
                          side is ahead waits for the other. With 0, both run freely. Immutable. Default: 512.0.'
                        maximum: 1000000000.0
                        minimum: 0
                        type: number
                      learningStarts:
                        description: 'Environment steps to gather before the first update. Immutable. Default: 1024.'
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        format: int64
                      publishEveryUpdates:
                        description: 'Updates between one set of weights for the workers and the next. Immutable.
                          Default: 1.'
                        maximum: 1000000
                        minimum: 1
                        type: integer
                        format: int64
                      gamma:
                        description: 'The discount for each step. Immutable. Default: 0.997.'
                        maximum: 1
                        minimum: 0
                        type: number
                      rewardScale:
                        description: 'Multiplies rewards for learning. Reported returns stay raw. Immutable. Default:
                          1.0.'
                        maximum: 1000000000.0
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      clipRewards:
                        description: 'Learn from the sign of each reward, as is usual for Atari. Reported returns
                          stay raw. Immutable. Default: false.'
                        type: boolean
                      size:
                        description: 'The size of every network. `tiny` is for CPUs. Immutable. Default: "S".'
                        enum:
                        - tiny
                        - XS
                        - S
                        - M
                        - L
                        - XL
                        type: string
                        maxLength: 4
                      sequenceLength:
                        description: 'Consecutive steps in each replayed sequence. Immutable. Default: 64.'
                        maximum: 4096
                        minimum: 2
                        type: integer
                        format: int64
                      horizon:
                        description: 'Steps imagined from each replayed one. Immutable. Default: 15.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                        format: int64
                      returnLambda:
                        description: 'The trade between bias (0) and variance (1) in imagined returns. Immutable.
                          Default: 0.95.'
                        maximum: 1
                        minimum: 0
                        type: number
                      worldModelLearningRate:
                        description: 'Adam''s step size for the world model. Immutable. Default: 0.0001.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      actorLearningRate:
                        description: 'Adam''s step size for the actor. Immutable. Default: 3e-05.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      criticLearningRate:
                        description: 'Adam''s step size for the critic. Immutable. Default: 3e-05.'
                        maximum: 1
                        type: number
                        minimum: 0
                        exclusiveMinimum: true
                      entropyCoefficient:
                        description: 'The weight of the actor''s entropy bonus. Immutable. Default: 0.0003.'
                        maximum: 100
                        minimum: 0
                        type: number
                  custom:
                    required:
                    - factory
                    type: object
                    description: 'Your own subclass of Algorithm, built as (settings, setup, **kwargs). Its settings
                      and sizes are those of the section beside it, or else `ppo: {}`. Immutable.'
                    properties:
                      factory:
                        description: '`module:callable`. Immutable.'
                        maxLength: 256
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                        type: string
                      kwargs:
                        description: Keyword arguments for it. Immutable.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
              model:
                type: object
                description: The networks. Immutable.
                properties:
                  hidden:
                    maxItems: 16
                    type: array
                    description: 'The widths of the hidden layers, which follow any encoder and recurrent cell.
                      The policy and the value function each have their own. Default: [64, 64], but [256, 256] for
                      dqn, ddpg and sac; or none when every observation is an image. Immutable.'
                    items:
                      maximum: 16384
                      minimum: 1
                      type: integer
                      format: int64
                  activation:
                    enum:
                    - tanh
                    - relu
                    - elu
                    - gelu
                    - silu
                    type: string
                    description: 'The function after each hidden layer. Default: tanh, but relu for dqn, ddpg and
                      sac. Immutable.'
                    maxLength: 4
                  initialStd:
                    description: 'The standard deviation that continuous actions start with, where 1 is half the
                      range between their bounds. Immutable. Default: 1.0.'
                    maximum: 100
                    type: number
                    minimum: 0
                    exclusiveMinimum: true
                  normalizeObservations:
                    description: 'Standardise Box observations by their running mean and variance. Images are only
                      scaled. Immutable. Default: true.'
                    type: boolean
                  imageEncoder:
                    description: '`nature` is the DQN paper''s network and `resnet` is IMPALA''s. `auto` is `nature`
                      for images of 36 pixels a side or more, and a small network for smaller ones. Immutable. Default:
                      "auto".'
                    enum:
                    - auto
                    - nature
                    - resnet
                    type: string
                    maxLength: 6
                  encoder:
                    required:
                    - factory
                    type: object
                    description: Your own encoder, in place of the built-in ones. It is called as (observation_space,
                      **kwargs) and returns a torch module that turns a batch of observations into [batch, features].
                      Immutable.
                    properties:
                      factory:
                        description: '`module:callable`. Immutable.'
                        maxLength: 256
                        pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                        type: string
                      kwargs:
                        description: Keyword arguments for it. Immutable.
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                  recurrent:
                    type: object
                    description: Gives the policy memory. Immutable.
                    properties:
                      type:
                        description: 'The kind of cell. Immutable. Default: "lstm".'
                        enum:
                        - lstm
                        - gru
                        type: string
                        maxLength: 4
                      size:
                        description: 'The width of its state. Immutable. Default: 64.'
                        maximum: 16384
                        minimum: 1
                        type: integer
                        format: int64
              rollout:
                type: object
                x-kubernetes-validations:
                - message: GPUs come from a device plugin or from DRA, so remove gpuResourceName or gpuClaimTemplate
                  rule: '!has(self.gpuResourceName) || !has(self.gpuClaimTemplate)'
                - message: gpuResourceName and gpuClaimTemplate only name a kind of GPU, so set gpusPerPod too,
                    or remove them
                  rule: '!has(self.gpuResourceName) && !has(self.gpuClaimTemplate) || has(self.gpusPerPod) && self.gpusPerPod
                    > 0'
                description: The pods that step environments.
                properties:
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                    type: string
                    description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA trainer
                      image. An edit replaces the rollout pods.'
                  resources:
                    type: object
                    description: Overrides the CPU and memory that `kuberl plan` shows. An edit replaces the rollout
                      pods.
                    properties:
                      requests:
                        description: As on a container. Each entry overrides the planned one. An edit replaces the
                          rollout pods.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      limits:
                        description: As on a container. Each entry overrides the planned one. An edit replaces the
                          rollout pods.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                  sharedMemory:
                    description: 'The size of /dev/shm, which counts as memory. Default, and at least: what Ray''s
                      object store and NCCL need. An edit replaces the rollout pods.'
                    maxLength: 32
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  podTemplate:
                    type: object
                    description: A pod template, merged strategically onto each pod of this role. Its container
                      is named `trainer`. An edit replaces the rollout pods.
                    x-kubernetes-preserve-unknown-fields: true
                  gpusPerPod:
                    description: 'GPUs in each rollout pod, shared by its workers for inference. An edit replaces
                      the rollout pods. Default: 0.'
                    maximum: 64
                    minimum: 0
                    type: integer
                    format: int64
                  gpuResourceName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                    description: 'The resource that gpusPerPod counts, such as nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared
                      or amd.com/gpu. Default: nvidia.com/gpu. An edit replaces the rollout pods.'
                  gpuClaimTemplate:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: 'Takes GPUs through DRA instead: a ResourceClaimTemplate for one GPU, in the job''s
                      namespace. Each pod gets gpusPerPod claims from it. An edit replaces the rollout pods.'
                  replicas:
                    description: 'Rollout pods; `kubectl scale` sets this. With 0, each learner rank samples for
                      itself. An edit applies to the running job. Default: 1.'
                    maximum: 10000
                    minimum: 0
                    type: integer
                    format: int64
                    default: 1
                  autoscale:
                    required:
                    - maxReplicas
                    type: object
                    x-kubernetes-validations:
                    - message: minReplicas is above maxReplicas, so lower the first or raise the second
                      rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                    description: On a cluster, add rollout pods while the learner waits for data and remove those
                      that it cannot keep up with. `replicas` is where this starts from, and is never rewritten.
                      An edit applies to the running job.
                    properties:
                      minReplicas:
                        description: 'The fewest rollout pods. An edit applies to the running job. Default: 1.'
                        maximum: 10000
                        minimum: 1
                        type: integer
                        format: int64
                      maxReplicas:
                        description: The most rollout pods, such as 16. An edit applies to the running job.
                        maximum: 10000
                        minimum: 1
                        type: integer
                        format: int64
                      windowSeconds:
                        description: 'How long each number of pods is measured before it is changed. An edit applies
                          to the running job. Default: 30.'
                        maximum: 3600
                        minimum: 2
                        type: integer
                        format: int64
                  workersPerPod:
                    description: 'Sampling processes in each rollout pod. An edit replaces the rollout pods. Default:
                      1.'
                    maximum: 256
                    minimum: 1
                    type: integer
                    format: int64
                  envsPerWorker:
                    description: 'Environments that each worker steps as one batch. An edit replaces the rollout
                      pods. Default: 8.'
                    maximum: 1048576
                    minimum: 1
                    type: integer
                    format: int64
                  maxRestarts:
                    description: 'How often one worker, or one crashed pod, may be replaced within ten minutes before
                      the attempt fails. An edit applies to the running job. Default: 3.'
                    maximum: 1000
                    minimum: 0
                    type: integer
                    format: int64
                  waitDeadlineSeconds:
                    description: 'When no rollout pod has been ready for this long, store a checkpoint, free the
                      learners and try again later. An edit applies to the running job. Default: 600.'
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    format: int64
                  stepDeadlineSeconds:
                    description: 'A worker or evaluator that takes this long to build, reset or step its environments
                      once is taken to hang, and is replaced. A lower progressDeadlineSeconds has the same effect.
                      An edit replaces the rollout pods. Default: 600.'
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    format: int64
                  fragmentDeadlineSeconds:
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    description: Also replace a worker that is only slow, when one fragment takes it this long.
                      An edit applies to the running job.
                    format: int64
                default: {}
              learner:
                type: object
                x-kubernetes-validations:
                - message: GPUs come from a device plugin or from DRA, so remove gpuResourceName or gpuClaimTemplate
                  rule: '!has(self.gpuResourceName) || !has(self.gpuClaimTemplate)'
                - message: gpuResourceName and gpuClaimTemplate only name a kind of GPU, so set gpusPerPod too,
                    or remove them
                  rule: '!has(self.gpuResourceName) && !has(self.gpuClaimTemplate) || has(self.gpusPerPod) && self.gpusPerPod
                    > 0'
                - message: a pod with GPUs runs one rank on each, so remove ranksPerPod or gpusPerPod
                  rule: '!has(self.ranksPerPod) || !has(self.gpusPerPod) || self.gpusPerPod == 0'
                description: The pods that update the networks. An edit restarts the job from a checkpoint.
                properties:
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                    type: string
                    description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA trainer
                      image. An edit restarts the job from a checkpoint.'
                  resources:
                    type: object
                    description: Overrides the CPU and memory that `kuberl plan` shows. An edit restarts the job
                      from a checkpoint.
                    properties:
                      requests:
                        description: As on a container. Each entry overrides the planned one. An edit restarts the
                          job from a checkpoint.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      limits:
                        description: As on a container. Each entry overrides the planned one. An edit restarts the
                          job from a checkpoint.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                  sharedMemory:
                    description: 'The size of /dev/shm, which counts as memory. Default, and at least: what Ray''s
                      object store and NCCL need. An edit restarts the job from a checkpoint.'
                    maxLength: 32
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  podTemplate:
                    type: object
                    description: A pod template, merged strategically onto each pod of this role. Its container
                      is named `trainer`. An edit restarts the job from a checkpoint.
                    x-kubernetes-preserve-unknown-fields: true
                  gpusPerPod:
                    description: 'GPUs in each learner pod. Each runs one rank. An edit restarts the job from a
                      checkpoint. Default: 0.'
                    maximum: 64
                    minimum: 0
                    type: integer
                    format: int64
                  gpuResourceName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                    type: string
                    description: 'The resource that gpusPerPod counts, such as nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared
                      or amd.com/gpu. Default: nvidia.com/gpu. An edit restarts the job from a checkpoint.'
                  gpuClaimTemplate:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: 'Takes GPUs through DRA instead: a ResourceClaimTemplate for one GPU, in the job''s
                      namespace. Each pod gets gpusPerPod claims from it. An edit restarts the job from a checkpoint.'
                  replicas:
                    description: 'Learner pods. An edit restarts the job from a checkpoint. Default: 1.'
                    maximum: 256
                    minimum: 1
                    type: integer
                    format: int64
                  ranksPerPod:
                    maximum: 64
                    minimum: 1
                    type: integer
                    description: 'Ranks in each learner pod that has no GPU. Default: 1. An edit restarts the job
                      from a checkpoint.'
                    format: int64
                  precision:
                    description: 'The arithmetic of updates. Weights, losses and checkpoints stay fp32. `tf32` changes
                      nothing on a CPU. An edit restarts the job from a checkpoint. Default: "fp32".'
                    enum:
                    - fp32
                    - tf32
                    - bf16
                    type: string
                    maxLength: 4
                  compile:
                    description: 'Run each update, and a simulator that a rank steps itself, through torch.compile;
                      on a GPU, updates also use CUDA graphs. Whatever cannot be compiled runs as usual, with an
                      Event. It needs a C++ compiler in the image. An edit restarts the job from a checkpoint. Default:
                      false.'
                    type: boolean
                  collectiveDeadlineSeconds:
                    description: 'Fail the attempt if ranks wait this long for one another. An edit restarts the
                      job from a checkpoint. Default: 600.'
                    maximum: 86400
                    minimum: 1
                    type: integer
                    format: int64
              driver:
                type: object
                description: The pod that steers the job, evaluates, stores checkpoints and serves metrics. An edit
                  restarts the job from a checkpoint.
                properties:
                  image:
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                    type: string
                    description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA trainer
                      image. An edit restarts the job from a checkpoint.'
                  resources:
                    type: object
                    description: Overrides the CPU and memory that `kuberl plan` shows. An edit restarts the job
                      from a checkpoint.
                    properties:
                      requests:
                        description: As on a container. Each entry overrides the planned one. An edit restarts the
                          job from a checkpoint.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                      limits:
                        description: As on a container. Each entry overrides the planned one. An edit restarts the
                          job from a checkpoint.
                        maxProperties: 16
                        type: object
                        additionalProperties:
                          maxLength: 32
                          pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                          x-kubernetes-int-or-string: true
                  sharedMemory:
                    description: 'The size of /dev/shm, which counts as memory. Default, and at least: what Ray''s
                      object store and NCCL need. An edit restarts the job from a checkpoint.'
                    maxLength: 32
                    pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                    x-kubernetes-int-or-string: true
                  podTemplate:
                    type: object
                    description: A pod template, merged strategically onto each pod of this role. Its container
                      is named `trainer`. An edit restarts the job from a checkpoint.
                    x-kubernetes-preserve-unknown-fields: true
              stop:
                type: object
                x-kubernetes-validations:
                - message: 'set at least one of: envSteps, updates, meanReturn, evaluationReturn'
                  rule: '(has(self.envSteps) ? 1 : 0) + (has(self.updates) ? 1 : 0) + (has(self.meanReturn) ? 1
                    : 0) + (has(self.evaluationReturn) ? 1 : 0) >= 1'
                - message: requireTarget needs a target, so set meanReturn or evaluationReturn
                  rule: '!has(self.requireTarget) || !self.requireTarget || has(self.meanReturn) || has(self.evaluationReturn)'
                description: 'When the job ends, such as {envSteps: 1e6}. The first rule that is met ends it. An
                  edit applies to the running job.'
                properties:
                  envSteps:
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    description: 'A budget: stop after the batch that reaches this many environment steps. An edit
                      applies to the running job.'
                    format: int64
                  updates:
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    description: 'A budget: stop after this many updates. An update is one minibatch. An edit applies
                      to the running job.'
                    format: int64
                  meanReturn:
                    type: number
                    description: 'A target: stop when the mean training return, over at least 100 episodes, reaches
                      this. An edit applies to the running job.'
                  evaluationReturn:
                    type: number
                    description: 'A target: stop when an evaluation''s mean return reaches this. Needs `evaluation`.
                      An edit applies to the running job.'
                  requireTarget:
                    description: 'Fail, rather than succeed, when a budget runs out before a target is reached.
                      An edit applies to the running job. Default: false.'
                    type: boolean
              evaluation:
                type: object
                description: Scores snapshots of the policy beside training, without exploration, and keeps the
                  best. An edit applies to the running job.
                properties:
                  everyEnvSteps:
                    description: 'Environment steps between evaluations. One that falls due while another runs waits
                      for it. An edit applies to the running job. Default: 50000.'
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    format: int64
                  episodes:
                    description: 'Episodes in each evaluation. An edit applies to the running job. Default: 10.'
                    maximum: 100000
                    minimum: 1
                    type: integer
                    format: int64
                  maxEpisodeSteps:
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    description: 'An evaluation episode that has not ended after this many steps is cut off, and
                      scores its return so far. Default: 10000, or 27000 for an Atari game. An edit applies to the
                      running job.'
                    format: int64
              callbacks:
                description: Each is called as (**kwargs) in the driver, and what it returns is called with every
                  report. That may return attributes to set on the training environments. An edit restarts the job
                  from a checkpoint.
                maxItems: 16
                type: array
                items:
                  required:
                  - factory
                  type: object
                  properties:
                    factory:
                      description: '`module:callable`.'
                      maxLength: 256
                      pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                      type: string
                    kwargs:
                      description: Keyword arguments for it.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
              checkpoint:
                type: object
                description: How often the run is stored, and what it starts from.
                properties:
                  everySeconds:
                    description: 'Seconds between checkpoints. One is also stored when the job ends or is told to
                      stop. An edit applies to the running job. Default: 60.'
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    format: int64
                  keep:
                    description: 'How many of the newest checkpoints to keep, beside milestones and the best evaluated
                      one. An edit applies to the running job. Default: 3.'
                    maximum: 10000
                    minimum: 1
                    type: integer
                    format: int64
                  keepEveryEnvSteps:
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    description: Store a milestone, which is never deleted, after the batch that reaches each multiple
                      of this. An edit applies to the running job.
                    format: int64
                  pauseAfterSeconds:
                    description: 'Pause training, as StorageUnavailable, once storage has failed for this long.
                      An edit applies to the running job. Default: 300.'
                    maximum: 1000000000
                    minimum: 1
                    type: integer
                    format: int64
                  resumeFrom:
                    type: object
                    x-kubernetes-validations:
                    - message: endpoint, region and secretName are for S3, so set uri too, or remove them
                      rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                    - message: a run is in one place, so remove claimName or uri
                      rule: '!has(self.claimName) || !has(self.uri)'
                    - message: name the run with path or uri, as in its job's status.runDirectory
                      rule: has(self.path) || has(self.uri)
                    description: Start from another run's checkpoint. The algorithm, model and spaces must be that
                      run's. Immutable.
                    properties:
                      claimName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: A PersistentVolumeClaim in the job's namespace. Only the driver pod mounts
                          it. Immutable.
                      uri:
                        maxLength: 128
                        pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                        type: string
                        description: '`s3://bucket/prefix`. The bucket must exist. Immutable.'
                      endpoint:
                        maxLength: 256
                        pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                        type: string
                        description: The URL of an S3 server other than Amazon's. Immutable.
                      region:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                        type: string
                        description: The bucket's region. Immutable.
                      secretName:
                        maxLength: 253
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN,
                          which only the driver pod sees. Default: that pod''s own identity. Immutable.'
                      path:
                        maxLength: 1024
                        minLength: 1
                        type: string
                        description: The run's directory, on that claim or below that uri. With neither, it is in
                          this job's own `storage`, or on one machine a directory there. Immutable.
                      checkpoint:
                        description: '`latest`, `best`, or a name such as `1-3` or `milestones/2-1`. Immutable.
                          Default: "latest".'
                        maxLength: 64
                        pattern: ^(latest|best|((checkpoints|best|milestones)/)?[0-9]+-[0-9]+)$
                        type: string
                      weightsOnly:
                        description: 'Take only the policy and its normalisers. Counters, optimisers and everything
                          else start afresh. Immutable. Default: false.'
                        type: boolean
              storage:
                type: object
                x-kubernetes-validations:
                - message: endpoint, region and secretName are for S3, so set uri too, or remove them
                  rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                - message: 'set exactly one of claimName, uri and ephemeral: true'
                  rule: '(has(self.claimName) ? 1 : 0) + (has(self.uri) ? 1 : 0) + (has(self.ephemeral) && self.ephemeral
                    ? 1 : 0) == 1'
                description: 'Where a cluster keeps the run. Default: a new claim of the default StorageClass, which
                  outlives the job. Immutable.'
                properties:
                  claimName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: A PersistentVolumeClaim in the job's namespace. Only the driver pod mounts it.
                      Immutable.
                  uri:
                    maxLength: 128
                    pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                    type: string
                    description: '`s3://bucket/prefix`. The bucket must exist. Immutable.'
                  endpoint:
                    maxLength: 256
                    pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                    type: string
                    description: The URL of an S3 server other than Amazon's. Immutable.
                  region:
                    maxLength: 63
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                    type: string
                    description: The bucket's region. Immutable.
                  secretName:
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
                    description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and perhaps AWS_SESSION_TOKEN,
                      which only the driver pod sees. Default: that pod''s own identity. Immutable.'
                  ephemeral:
                    description: 'Keep the run only inside the driver pod. It is lost when the job ends or restarts.
                      Immutable. Default: false.'
                    type: boolean
              code:
                required:
                - configMap
                type: object
                description: Your own modules. On one machine, those beside the job file are importable instead.
                  Immutable.
                properties:
                  configMap:
                    description: A ConfigMap of Python modules to put on every pod's import path, as it was when
                      the job started. Immutable.
                    maxLength: 253
                    pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                    type: string
              seed:
                description: 'Seeds the weights, the exploration and every environment. Immutable. Default: 0.'
                maximum: 4294967295
                minimum: 0
                type: integer
                format: int64
              image:
                maxLength: 512
                pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                type: string
                description: 'The trainer image for every role. Default: the chart''s CPU image, or its CUDA image
                  for pods with GPUs. An edit restarts the job from a checkpoint.'
              queue:
                maxLength: 63
                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                type: string
                description: 'The Kueue LocalQueue or Volcano queue to wait in. Default: the job''s label kueue.x-k8s.io/queue-name,
                  or else the chart''s jobDefaults.queue. An edit restarts the job from a checkpoint.'
              suspend:
                description: 'Store a checkpoint and free every pod. Setting it back resumes. An edit applies to
                  the running job. Default: false.'
                type: boolean
              backoffLimit:
                description: 'Crashed attempts to retry from the newest checkpoint. Evictions and edits do not count.
                  An edit applies to the running job. Default: 3.'
                maximum: 1000
                minimum: 0
                type: integer
                format: int64
              startDeadlineSeconds:
                description: 'Fail if an attempt has not begun training after this long, time in a queue aside.
                  Compiling, and copying out a checkpoint, may each take this long too. An edit applies to the running
                  job. Default: 1800.'
                maximum: 1000000000
                minimum: 1
                type: integer
                format: int64
              placementDeadlineSeconds:
                description: 'When some pods have had nodes for this long while the driver or a learner has none,
                  free them and try again. An edit applies to the running job. Default: 120.'
                maximum: 1000000000
                minimum: 1
                type: integer
                format: int64
              progressDeadlineSeconds:
                description: 'Fail the attempt if a rank takes this long over one step or update, or if nothing
                  at all moves for this long. An edit applies to the running job. Default: 1800.'
                maximum: 1000000000
                minimum: 5
                type: integer
                format: int64
              activeDeadlineSeconds:
                maximum: 1000000000
                minimum: 1
                type: integer
                description: Fail if the job has been active for this long, time in a queue aside. Suspending resets
                  the clock. An edit applies to the running job.
                format: int64
              ttlSecondsAfterFinished:
                maximum: 1000000000
                minimum: 0
                type: integer
                description: Delete the job this long after it ends. Its stored run stays. An edit applies to the
                  running job.
                format: int64
            description: What to train, on which pods, and for how long.
          status:
            type: object
            properties:
              envSteps:
                description: Environment steps trained on. After a restart this goes back to the checkpoint's.
                minimum: 0
                type: integer
                format: int64
              updates:
                description: Minibatches trained on.
                minimum: 0
                type: integer
                format: int64
              meanReturn:
                type: number
                description: The raw training return over the last 100 episodes or the last report interval, whichever
                  holds more.
              envStepsPerSecond:
                type: number
                description: Recent speed.
              evaluation:
                required:
                - envSteps
                - meanReturn
                - stdReturn
                - episodes
                type: object
                description: The latest evaluation.
                properties:
                  envSteps:
                    description: The age of the evaluated snapshot.
                    minimum: 0
                    type: integer
                    format: int64
                  meanReturn:
                    description: The mean over its episodes.
                    type: number
                  stdReturn:
                    description: The standard deviation over its episodes.
                    type: number
                  episodes:
                    description: How many episodes were played.
                    minimum: 0
                    type: integer
                    format: int64
                  cutOff:
                    minimum: 0
                    type: integer
                    description: How many of them had not ended at evaluation.maxEpisodeSteps. Each of those scores
                      its return so far.
                    format: int64
                  cutOffAt:
                    minimum: 0
                    type: integer
                    description: The number of steps at which they were cut off, if any were.
                    format: int64
              bestEvaluation:
                required:
                - envSteps
                - meanReturn
                - stdReturn
                - episodes
                type: object
                description: The highest evaluation. Its snapshot is kept, and is what `kuberl export` and `kuberl
                  evaluate` take.
                properties:
                  envSteps:
                    description: The age of the evaluated snapshot.
                    minimum: 0
                    type: integer
                    format: int64
                  meanReturn:
                    description: The mean over its episodes.
                    type: number
                  stdReturn:
                    description: The standard deviation over its episodes.
                    type: number
                  episodes:
                    description: How many episodes were played.
                    minimum: 0
                    type: integer
                    format: int64
                  cutOff:
                    minimum: 0
                    type: integer
                    description: How many of them had not ended at evaluation.maxEpisodeSteps. Each of those scores
                      its return so far.
                    format: int64
                  cutOffAt:
                    minimum: 0
                    type: integer
                    description: The number of steps at which they were cut off, if any were.
                    format: int64
              checkpoint:
                required:
                - path
                - envSteps
                - updates
                type: object
                description: The newest checkpoint that is safely stored.
                properties:
                  path:
                    description: Its directory, within the run directory.
                    maxLength: 253
                    type: string
                  envSteps:
                    description: Environment steps when it was taken.
                    minimum: 0
                    type: integer
                    format: int64
                  updates:
                    description: Updates when it was taken.
                    minimum: 0
                    type: integer
                    format: int64
              resumedFrom:
                required:
                - path
                - envSteps
                - updates
                type: object
                description: The checkpoint that this attempt began at, unless it began afresh or from another run.
                properties:
                  path:
                    description: Its directory, within the run directory.
                    maxLength: 253
                    type: string
                  envSteps:
                    description: Environment steps when it was taken.
                    minimum: 0
                    type: integer
                    format: int64
                  updates:
                    description: Updates when it was taken.
                    minimum: 0
                    type: integer
                    format: int64
              devices:
                description: Where each rank runs.
                maxItems: 16384
                type: array
                items:
                  required:
                  - rank
                  - device
                  type: object
                  properties:
                    rank:
                      description: The learner rank.
                      minimum: 0
                      type: integer
                      format: int64
                    pod:
                      maxLength: 253
                      type: string
                      description: The pod that it runs in.
                    node:
                      maxLength: 253
                      type: string
                      description: The node that the pod runs on.
                    device:
                      description: The device, as numbered inside the pod.
                      maxLength: 253
                      type: string
                    uuid:
                      maxLength: 253
                      type: string
                      description: The GPU's UUID.
                    model:
                      maxLength: 253
                      type: string
                      description: The GPU's model.
              learner:
                required:
                - backend
                type: object
                description: How the ranks are connected.
                properties:
                  backend:
                    description: What carries gradients between the ranks. A single rank needs none.
                    enum:
                    - none
                    - gloo
                    - nccl
                    type: string
                    maxLength: 4
                  allReduceBytesPerSecond:
                    minimum: 0
                    type: integer
                    description: Bytes of gradient summed in a second, as the slowest rank measured it before training.
                    format: int64
                  notes:
                    description: Why GPUs do without NCCL, and the preflight's warnings.
                    maxItems: 3
                    type: array
                    items:
                      maxLength: 256
                      type: string
              failure:
                required:
                - message
                type: object
                description: The first cause of the failure.
                properties:
                  role:
                    enum:
                    - driver
                    - learner
                    - rollout
                    type: string
                    description: The role of the process in which it happened.
                    maxLength: 7
                  pod:
                    maxLength: 253
                    type: string
                    description: The pod in which it happened.
                  rank:
                    minimum: 0
                    type: integer
                    description: The learner rank, if it was one.
                    format: int64
                  worker:
                    minimum: 0
                    type: integer
                    description: The rollout worker, if it was one.
                    format: int64
                  exception:
                    maxLength: 253
                    type: string
                    description: The exception's type.
                  message:
                    description: What went wrong.
                    maxLength: 1024
                    type: string
                  frames:
                    description: The last frames of the traceback, innermost last.
                    maxItems: 8
                    type: array
                    items:
                      maxLength: 256
                      type: string
              phase:
                description: Where the job is in its life. Succeeded and Failed are final.
                enum:
                - Pending
                - Running
                - Suspended
                - Succeeded
                - Failed
                type: string
                maxLength: 9
              reason:
                description: Why it is in that phase, in one word.
                maxLength: 253
                type: string
              message:
                description: The same, in a sentence, with what to do about it.
                maxLength: 1024
                type: string
              conditions:
                description: For `kubectl wait --for=condition=TYPE`.
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  required:
                  - type
                  - status
                  - reason
                  - observedGeneration
                  - lastTransitionTime
                  type: object
                  properties:
                    type:
                      description: Running, Suspended, Succeeded, Failed or SpecApplied; or Ready, Reconciling or
                        Stalled, for health checks.
                      maxLength: 253
                      type: string
                    status:
                      description: Whether it holds.
                      enum:
                      - 'True'
                      - 'False'
                      - Unknown
                      type: string
                      maxLength: 7
                    reason:
                      description: Why, in one word.
                      maxLength: 253
                      type: string
                    message:
                      description: Why, in a sentence.
                      maxLength: 1024
                      type: string
                    observedGeneration:
                      description: The generation of the job that it speaks of.
                      minimum: 0
                      type: integer
                      format: int64
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                      maxLength: 64
              observedGeneration:
                description: The newest generation that the operator has applied or refused.
                minimum: 0
                type: integer
                format: int64
              attempt:
                description: Attempts begun. Each has its own pods and resumes from the newest checkpoint.
                minimum: 0
                type: integer
                format: int64
              failedAttempts:
                description: Attempts that counted against backoffLimit.
                minimum: 0
                type: integer
                format: int64
              setbacks:
                description: Those of them since the last new checkpoint. The pause before a retry doubles with
                  each.
                minimum: 0
                type: integer
                format: int64
              startTime:
                format: date-time
                type: string
                description: When the job started or was last resumed. activeDeadlineSeconds counts from it.
                maxLength: 64
              queuedSince:
                format: date-time
                type: string
                description: Since when the job has been in a queue.
                maxLength: 64
              queuedSeconds:
                description: Earlier time in queues since startTime, which activeDeadlineSeconds leaves out.
                minimum: 0
                type: integer
                format: int64
              completionTime:
                format: date-time
                type: string
                description: When the job succeeded or failed.
                maxLength: 64
              progressTime:
                format: date-time
                type: string
                description: When the counters were last copied from the driver.
                maxLength: 64
              plan:
                required:
                - batchSize
                - fragmentLength
                - minibatchSize
                - ranks
                - workers
                - envsPerWorker
                - notes
                type: object
                description: The sizes that follow from the spec.
                properties:
                  batchSize:
                    description: Environment steps in a batch, over all ranks.
                    type: integer
                    format: int64
                  fragmentLength:
                    description: Consecutive steps of one environment in a batch.
                    type: integer
                    format: int64
                  minibatchSize:
                    description: Environment steps in one update, over all ranks.
                    type: integer
                    format: int64
                  ranks:
                    description: Learner processes.
                    type: integer
                    format: int64
                  workers:
                    description: Sampling processes. With 0, each rank samples for itself.
                    type: integer
                    format: int64
                  envsPerWorker:
                    description: Environments that each sampler steps together.
                    type: integer
                    format: int64
                  notes:
                    description: Each size that was moved to make it divide, each waste of workers or steps, and
                      each setting with no effect.
                    maxItems: 16
                    type: array
                    items:
                      maxLength: 1024
                      type: string
              rollout:
                type: object
                description: The rollout pods.
                properties:
                  replicas:
                    description: Rollout pods that exist and are not ending.
                    minimum: 0
                    type: integer
                    format: int64
                  ready:
                    description: Rollout pods that are ready.
                    minimum: 0
                    type: integer
                    format: int64
                  selector:
                    description: The label selector of the rollout pods.
                    maxLength: 253
                    type: string
              autoscale:
                required:
                - replicas
                - message
                - changeTime
                - specReplicas
                type: object
                description: What rollout.autoscale has decided.
                properties:
                  replicas:
                    description: Rollout pods that are wanted now.
                    minimum: 0
                    type: integer
                    format: int64
                  message:
                    description: Why that many.
                    maxLength: 1024
                    type: string
                  changeTime:
                    description: When that was decided.
                    format: date-time
                    type: string
                    maxLength: 64
                  specReplicas:
                    description: rollout.replicas as last seen. A new value is an order to start again from there.
                    minimum: 0
                    type: integer
                    format: int64
                  before:
                    required:
                    - replicas
                    - envStepsPerSecond
                    type: object
                    description: What the last change is to be judged against.
                    properties:
                      replicas:
                        description: Rollout pods before the last change.
                        minimum: 0
                        type: integer
                        format: int64
                      envStepsPerSecond:
                        description: The speed with that many.
                        type: number
                  floor:
                    minimum: 0
                    type: integer
                    description: Until holdUntil, no fewer than this.
                    format: int64
                  ceiling:
                    minimum: 0
                    type: integer
                    description: Until holdUntil, no more than this.
                    format: int64
                  holdUntil:
                    format: date-time
                    type: string
                    description: When `floor` and `ceiling` lapse.
                    maxLength: 64
              claimName:
                maxLength: 253
                type: string
                description: The PersistentVolumeClaim that holds the run.
              runDirectory:
                maxLength: 253
                type: string
                description: The run's directory, from the root of that claim, or as an s3:// URI.
              currentAttempt:
                required:
                - cause
                - message
                - generation
                - startTime
                type: object
                description: The attempt that should have pods. A suspended or finished job has none.
                properties:
                  cause:
                    description: Why it was begun.
                    maxLength: 253
                    type: string
                  message:
                    description: The same, in a sentence.
                    maxLength: 1024
                    type: string
                  generation:
                    description: The generation that it began with.
                    minimum: 0
                    type: integer
                    format: int64
                  startTime:
                    description: No pod is made before this.
                    format: date-time
                    type: string
                    maxLength: 64
                  waitedSeconds:
                    description: 'What counts against startDeadlineSeconds beside the time since then: earlier tries
                      at finding room, less time in a queue.'
                    type: integer
                    format: int64
                  starvedSince:
                    format: date-time
                    type: string
                    description: Since when the learners have been ready with no rollout pod to feed them.
                    maxLength: 64
                  coreCreated:
                    description: Whether the driver and every learner pod have been seen. From then on, a missing
                      one was deleted.
                    type: boolean
                  hasTrained:
                    description: Whether it has begun training.
                    type: boolean
                  workerRestarts:
                    description: Rollout workers replaced after an error.
                    minimum: 0
                    type: integer
                    format: int64
                  notices:
                    description: The driver's warnings that have been posted as Events.
                    minimum: 0
                    type: integer
                    format: int64
                  rolloutCrashes:
                    description: The crashes of rollout pods in the last ten minutes, which rollout.maxRestarts
                      limits.
                    maxItems: 128
                    type: array
                    items:
                      required:
                      - index
                      - generation
                      - podUid
                      - times
                      type: object
                      properties:
                        index:
                          description: The rollout pod's index.
                          minimum: 0
                          type: integer
                          format: int64
                        generation:
                          description: The generation that the last pod to crash was made from.
                          minimum: 0
                          type: integer
                          format: int64
                        podUid:
                          description: That pod's UID, so that it is counted once.
                          maxLength: 253
                          type: string
                        times:
                          description: When each crash was counted.
                          maxItems: 1001
                          type: array
                          items:
                            format: date-time
                            type: string
                            maxLength: 64
                  quietSince:
                    format: date-time
                    type: string
                    description: Since when the driver has not answered, or has given its outcome without exiting.
                    maxLength: 64
              applied:
                required:
                - generation
                - restartGeneration
                - rolloutGeneration
                - immutableDigest
                - defaultImage
                - defaultCudaImage
                - spec
                type: object
                description: The last spec that was accepted, which the job runs on.
                properties:
                  generation:
                    description: The generation that it came from.
                    minimum: 0
                    type: integer
                    format: int64
                  restartGeneration:
                    description: The last generation that needed a new attempt.
                    minimum: 0
                    type: integer
                    format: int64
                  rolloutGeneration:
                    description: The last generation that needed new rollout pods.
                    minimum: 0
                    type: integer
                    format: int64
                  immutableDigest:
                    description: A digest of the immutable fields, as they were written.
                    maxLength: 253
                    type: string
                  defaultImage:
                    description: The chart's CPU trainer image at the first attempt.
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                    type: string
                  defaultCudaImage:
                    description: The chart's CUDA trainer image at the first attempt.
                    maxLength: 512
                    pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                    type: string
                  pullSecrets:
                    description: The chart's image pull secrets then, which `kuberl fetch` needs for its pod.
                    maxItems: 32
                    type: array
                    items:
                      maxLength: 253
                      type: string
                  spec:
                    description: The spec itself, with the first attempt's defaults in its immutable fields.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
            default:
              observedGeneration: 0
            description: What the job is doing, and how far it has come.
