# Generated from api/kuberl_api by `python -m kuberl_api.codegen.generate`. Do not edit.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: rlexperiments.kuberl.dev
spec:
  group: kuberl.dev
  scope: Namespaced
  names:
    kind: RLExperiment
    plural: rlexperiments
    singular: rlexperiment
    shortNames:
    - rlexp
    - rlexps
  versions:
  - name: v1alpha1
    served: true
    storage: true
    subresources:
      status: {}
      scale:
        specReplicasPath: .spec.parallelism
        statusReplicasPath: .status.activeJobs
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Reason
      type: string
      jsonPath: .status.reason
    - name: Running
      type: integer
      jsonPath: .status.trials.running
    - name: Succeeded
      type: integer
      jsonPath: .status.trials.succeeded
    - name: Pruned
      type: integer
      jsonPath: .status.trials.pruned
    - name: Failed
      type: integer
      jsonPath: .status.trials.failed
    - name: Best
      type: number
      jsonPath: .status.best.value
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    - name: Best trial
      type: string
      jsonPath: .status.best.trial
      priority: 1
    - name: Steps
      type: integer
      jsonPath: .status.envSteps
      priority: 1
    - name: Message
      type: string
      jsonPath: .status.message
      priority: 1
    schema:
      openAPIV3Schema:
        type: object
        description: A search for the best settings of an RLTrainingJob. Each trial is an ordinary job that the
          experiment owns.
        required:
        - spec
        x-kubernetes-validations:
        - rule: size(self.metadata.name) <= 30 && !self.metadata.name.contains('.')
          message: metadata.name must have at most 30 characters and no dot, as pod names include it
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            description: The job to vary, the parameters to search, and what to score them by.
            required:
            - template
            - parameters
            type: object
            properties:
              template:
                description: 'The job that each trial starts from, as {spec: ...}. Immutable.'
                required:
                - spec
                type: object
                properties:
                  metadata:
                    description: Labels and annotations for each job.
                    type: object
                    properties:
                      labels:
                        maxProperties: 64
                        type: object
                        description: Labels for each job, such as the name of a Kueue queue.
                        additionalProperties:
                          maxLength: 63
                          type: string
                      annotations:
                        maxProperties: 64
                        type: object
                        description: Annotations for each job.
                        additionalProperties:
                          maxLength: 4096
                          type: string
                  spec:
                    description: The spec of an RLTrainingJob. A trial's parameters replace fields of it.
                    required:
                    - environment
                    - algorithm
                    - stop
                    type: object
                    x-kubernetes-validations:
                    - message: 'stop.evaluationReturn needs evaluations, so add evaluation: {everyEnvSteps: 50000}'
                      rule: '!has(self.stop.evaluationReturn) || has(self.evaluation)'
                    properties:
                      environment:
                        description: 'What to train on, such as {id: CartPole-v1}.'
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: id, factory, vectorFactory'
                          rule: '(has(self.id) ? 1 : 0) + (has(self.factory) ? 1 : 0) + (has(self.vectorFactory)
                            ? 1 : 0) == 1'
                        - message: atari applies to a game named by id, such as ALE/Pong-v5; a factory does its
                            own preprocessing
                          rule: '!has(self.atari) || has(self.id)'
                        - message: actionBounds is the lowest action and then the highest, such as [-1, 1]
                          rule: '!has(self.actionBounds) || size(self.actionBounds) != 2 || self.actionBounds[0]
                            < self.actionBounds[1]'
                        properties:
                          id:
                            maxLength: 256
                            pattern: ^([A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:)?[A-Za-z0-9_][A-Za-z0-9_./-]*$
                            type: string
                            description: A Gymnasium id. `module:Id-v0` imports the module first.
                          factory:
                            maxLength: 256
                            pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                            type: string
                            description: '`module:callable`, called as (**kwargs) to make one gymnasium.Env, or
                              a PettingZoo game, parallel or turn-based.'
                          vectorFactory:
                            maxLength: 256
                            pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                            type: string
                            description: '`module:callable`, called as (num_envs, device, **kwargs) to make a vector
                              environment, of arrays or of tensors on that device.'
                          kwargs:
                            description: Keyword arguments for the environment.
                            type: object
                            x-kubernetes-preserve-unknown-fields: true
                          wrappers:
                            description: Environment wrappers. Each is called as (env, **kwargs), in order, on each
                              environment or on a vectorFactory's vector environment.
                            maxItems: 32
                            type: array
                            items:
                              description: A callable in your own code, and the keyword arguments to call it with.
                              required:
                              - factory
                              type: object
                              properties:
                                factory:
                                  description: The callable, written as `module:callable`.
                                  maxLength: 256
                                  pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                  type: string
                                kwargs:
                                  description: Keyword arguments for the callable.
                                  type: object
                                  x-kubernetes-preserve-unknown-fields: true
                          atari:
                            description: 'The preprocessing of an ale-py game''s screen, which is applied before
                              `wrappers`. Default: the standard Atari preprocessing.'
                            type: object
                            properties:
                              preprocess:
                                description: 'Apply the standard Atari preprocessing. With false, the game is as
                                  ale-py makes it, and the other fields here are not used. Default: true.'
                                type: boolean
                              frameSkip:
                                description: 'Frames in one environment step. The last two are max-pooled. Default:
                                  4.'
                                maximum: 64
                                minimum: 1
                                type: integer
                                format: int64
                              frameStack:
                                description: 'The number of greyscale frames that are stacked in one observation.
                                  Default: 4.'
                                maximum: 64
                                minimum: 1
                                type: integer
                                format: int64
                              screenSize:
                                description: 'The width and height of a frame, in pixels. Default: 84.'
                                maximum: 256
                                minimum: 8
                                type: integer
                                format: int64
                              noopMax:
                                description: 'Each game starts with up to this many no-op frames. Default: 30.'
                                maximum: 1000
                                minimum: 0
                                type: integer
                                format: int64
                          actionMaskKey:
                            description: 'The key, in a Dict observation or else in `info`, of a mask that is true
                              for each allowed discrete action. It is used if present. An empty key switches masks
                              off. Default: "action_mask".'
                            maxLength: 128
                            type: string
                          actionBounds:
                            maxItems: 2
                            minItems: 2
                            type: array
                            description: The lowest and the highest action, such as [-1, 1], for a Box that declares
                              infinite bounds. Actions are then scaled and clipped to them. Finite bounds stay as
                              the environment declares them.
                            items:
                              maximum: 1000000000000000.0
                              minimum: -1000000000000000.0
                              type: number
                          randomFirstEpisodeLength:
                            type: boolean
                            description: 'Let each training environment reach its first time limit at a random step,
                              so that thousands of copies do not all reset together. Those episodes are left out
                              of the reported returns. Default: false.'
                          imageMax:
                            maxProperties: 32
                            type: object
                            description: 'Treat each named Box observation as an image, and divide it by the given
                              maximum: {obs: 10}, or {obs.camera: 255} for a part of a Dict. Default: the space''s
                              type and bounds decide what is an image.'
                            additionalProperties:
                              maximum: 1000000000000000.0
                              type: number
                              minimum: 0
                              exclusiveMinimum: true
                          infoMetrics:
                            description: Keys of `info` to report as metrics. Each is averaged over the steps in
                              which it appears.
                            maxItems: 32
                            type: array
                            items:
                              maxLength: 128
                              minLength: 1
                              type: string
                          episodeMetrics:
                            maxItems: 32
                            type: array
                            description: 'Keys of `info` to report as episode/<key>, such as [{key: success}]. Each
                              is reduced to one number for each episode, and averaged over episodes.'
                            items:
                              description: A number in `info` that is reported once for each episode.
                              required:
                              - key
                              type: object
                              properties:
                                key:
                                  description: The key in `info`, dotted where it is nested. It may be a glob pattern,
                                    such as reward.*.
                                  maxLength: 128
                                  minLength: 1
                                  type: string
                                reduce:
                                  description: 'How the values of an episode''s steps become one. Default: "last".'
                                  enum:
                                  - last
                                  - sum
                                  - mean
                                  - min
                                  - max
                                  type: string
                                  maxLength: 4
                      algorithm:
                        description: 'The algorithm and its settings, such as {ppo: {}}.'
                        type: object
                        x-kubernetes-validations:
                        - message: 'set exactly one of: ppo, appo, impala, dqn, ddpg, sac, dreamerv3, bc, iql'
                          rule: '(has(self.ppo) ? 1 : 0) + (has(self.appo) ? 1 : 0) + (has(self.impala) ? 1 : 0)
                            + (has(self.dqn) ? 1 : 0) + (has(self.ddpg) ? 1 : 0) + (has(self.sac) ? 1 : 0) + (has(self.dreamerv3)
                            ? 1 : 0) + (has(self.bc) ? 1 : 0) + (has(self.iql) ? 1 : 0) == 1 || has(self.custom)
                            && !has(self.ppo) && !has(self.appo) && !has(self.impala) && !has(self.dqn) && !has(self.ddpg)
                            && !has(self.sac) && !has(self.dreamerv3) && !has(self.bc) && !has(self.iql)'
                        properties:
                          ppo:
                            description: 'Proximal policy optimisation. `ppo: {}` takes the defaults.'
                            type: object
                            x-kubernetes-validations:
                            - message: 'learningRateSchedule: adaptive steers towards targetKl, so set that too
                                (0.01 is usual)'
                              rule: '!has(self.learningRateSchedule) || self.learningRateSchedule != ''adaptive''
                                || has(self.targetKl)'
                            properties:
                              learningRate:
                                description: 'Adam''s learning rate, before any schedule is applied. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              learningRateSchedule:
                                description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates).
                                  `adaptive` changes the rate after each epoch to hold the KL divergence near targetKl.
                                  Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                - adaptive
                                type: string
                                maxLength: 8
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              entropyCoefficient:
                                description: 'The weight of the entropy bonus. Default: 0.0.'
                                maximum: 100
                                minimum: 0
                                type: number
                              entropyCoefficientSchedule:
                                description: 'How entropyCoefficient falls over the run. Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              valueCoefficient:
                                description: 'The weight of the value loss, a mean squared error. Default: 0.5.'
                                maximum: 1000
                                minimum: 0
                                type: number
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 0.5.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              normalizeAdvantages:
                                description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks.
                                  Default: true.'
                                type: boolean
                              normalizeValues:
                                description: 'Normalise value targets by their running mean and variance, so that
                                  the scale of rewards does not matter. Default: true.'
                                type: boolean
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              criticWarmupEnvSteps:
                                maximum: 1000000000000000
                                minimum: 0
                                type: integer
                                description: 'With resumeFrom.weightsOnly, only the new critic learns for this many
                                  environment steps. The learning rate then rises from zero over as many again,
                                  unless it is adaptive. Default: 10000 or five batches, whichever is more, for
                                  a policy from another algorithm, and otherwise 0.'
                                format: int64
                              batchSize:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Environment steps gathered, over all ranks, before each round of updates.
                                  It does not change with the number of workers. Default: the size nearest to 2048
                                  that splits evenly among the ranks.'
                                format: int64
                              fragmentLength:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Consecutive steps of one environment in a batch. Default: the length,
                                  16 or more, with which the current workers gather a batch fastest. With model.recurrent,
                                  the default is at most 32 if such a length divides the minibatch.'
                                format: int64
                              minibatchSize:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Environment steps in one update, over all ranks. Default: about an
                                  eighth of the batch.'
                                format: int64
                              epochs:
                                description: 'Passes over each batch. Default: 10.'
                                maximum: 1000
                                minimum: 1
                                type: integer
                                format: int64
                              gaeLambda:
                                description: 'The lambda of generalised advantage estimation (GAE), which trades
                                  bias (0) against variance (1). Default: 0.95.'
                                maximum: 1
                                minimum: 0
                                type: number
                              clipRange:
                                description: 'The clipping range: the objective is clipped where the probability
                                  ratio differs from 1 by more than this. Default: 0.2.'
                                maximum: 10
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRangeSchedule:
                                description: 'How clipRange falls over the run. Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              valueClipRange:
                                maximum: 1000000000.0
                                type: number
                                description: 'Clip the value loss where a prediction has moved by more than this
                                  since the batch was sampled. With normalizeValues, it is in standard deviations
                                  of the value targets. Default: no clipping.'
                                minimum: 0
                                exclusiveMinimum: true
                              boundsCoefficient:
                                maximum: 1000
                                minimum: 0
                                type: number
                                description: 'The weight of a penalty on continuous action means beyond -1.1 and
                                  1.1, on the scale where the bounds are -1 and 1. Default: no penalty.'
                              symmetry:
                                description: Teach the policy to act alike in situations that mirror each other.
                                required:
                                - observations
                                - actions
                                type: object
                                x-kubernetes-validations:
                                - message: the symmetry is not used, so set augment to true or lossCoefficient above
                                    0
                                  rule: '!has(self.augment) || self.augment || has(self.lossCoefficient) && self.lossCoefficient
                                    > 0.0'
                                properties:
                                  observations:
                                    description: '`module:function`, which mirrors a batch of observations. It takes
                                      and returns tensors, nested as in the observation space.'
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                    type: string
                                  actions:
                                    description: '`module:function`, which mirrors a batch of actions in the same
                                      way.'
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                    type: string
                                  augment:
                                    description: 'Also train on the mirror image of every step. Default: true.'
                                    type: boolean
                                  lossCoefficient:
                                    description: 'The weight of the squared difference between the mean action for
                                      a mirrored observation and the mirrored mean action. It needs Box actions.
                                      Default: 0.0.'
                                    maximum: 1000
                                    minimum: 0
                                    type: number
                              targetKl:
                                maximum: 100
                                type: number
                                description: The KL divergence from the sampling policy to aim for. Without the
                                  adaptive schedule, a batch's remaining epochs are skipped once an epoch exceeds
                                  1.5 times this.
                                minimum: 0
                                exclusiveMinimum: true
                              overlap:
                                description: 'Workers sample the next batch while the learner updates, so the policy
                                  lag is exactly one batch. It helps when sampling and updating take similar times
                                  and run on separate cores. Default: false.'
                                type: boolean
                          appo:
                            description: IMPALA with PPO's clipped loss, a target network and several passes over
                              each batch.
                            type: object
                            properties:
                              learningRate:
                                description: 'Adam''s learning rate, before any schedule is applied. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              learningRateSchedule:
                                description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates).
                                  Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              entropyCoefficient:
                                description: 'The weight of the entropy bonus. Default: 0.01.'
                                maximum: 100
                                minimum: 0
                                type: number
                              entropyCoefficientSchedule:
                                description: 'How entropyCoefficient falls over the run. Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              valueCoefficient:
                                description: 'The weight of the value loss, a mean squared error. Default: 0.5.'
                                maximum: 1000
                                minimum: 0
                                type: number
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 0.5.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              normalizeAdvantages:
                                description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks.
                                  Default: true.'
                                type: boolean
                              normalizeValues:
                                description: 'Normalise value targets by their running mean and variance, so that
                                  the scale of rewards does not matter. Default: true.'
                                type: boolean
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              criticWarmupEnvSteps:
                                maximum: 1000000000000000
                                minimum: 0
                                type: integer
                                description: 'With resumeFrom.weightsOnly, only the new critic learns for this many
                                  environment steps. The learning rate then rises from zero over as many again,
                                  unless it is adaptive. Default: 10000 or five batches, whichever is more, for
                                  a policy from another algorithm, and otherwise 0.'
                                format: int64
                              batchSize:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Environment steps in a batch, over all ranks. It does not change with
                                  the number of workers. Default: the size nearest to 512 that holds whole fragments.'
                                format: int64
                              fragmentLength:
                                description: 'Consecutive steps of one environment in a batch. Default: 32.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              vtraceLambda:
                                description: 'V-trace''s lambda, which trades bias (0) against variance (1). With
                                  no policy lag, it equals GAE''s lambda. Default: 1.0.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rhoClip:
                                description: 'The cap on the importance weight of each step''s own error: V-trace''s
                                  rho-bar. Default: 1.0.'
                                maximum: 1000
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              traceClip:
                                description: 'The cap on the importance weights that carry errors back in time:
                                  V-trace''s c-bar. Default: 1.0.'
                                maximum: 1000
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              maxPolicyLag:
                                description: 'A fragment is discarded if its policy is more than this many batches
                                  old. Workers are throttled so that this is rare. Default: 16.'
                                maximum: 100000
                                minimum: 0
                                type: integer
                                format: int64
                              minibatchSize:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Environment steps in one update, over all ranks, in whole fragments.
                                  Default: the batch.'
                                format: int64
                              epochs:
                                description: 'Passes over each batch. Default: 2.'
                                maximum: 1000
                                minimum: 1
                                type: integer
                                format: int64
                              clipRange:
                                description: 'PPO''s clipping range, applied to the probability ratio between the
                                  policy and the target network. Default: 0.2.'
                                maximum: 10
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              klCoefficient:
                                description: 'The weight of the penalty on the KL divergence from the target network.
                                  With targetKl, this is the initial weight. Default: 0.1.'
                                maximum: 1000
                                minimum: 0
                                type: number
                              targetKl:
                                maximum: 100
                                type: number
                                description: The KL divergence from the target network to aim for. klCoefficient
                                  is adapted at each target network update.
                                minimum: 0
                                exclusiveMinimum: true
                              targetUpdateEveryBatches:
                                description: 'Batches between copies of the policy to the target network. Default:
                                  2.'
                                maximum: 100000
                                minimum: 1
                                type: integer
                                format: int64
                          impala:
                            description: 'IMPALA: workers sample while the learner trains, and V-trace corrects
                              for the policy lag.'
                            type: object
                            properties:
                              learningRate:
                                description: 'Adam''s learning rate, before any schedule is applied. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              learningRateSchedule:
                                description: '`linear` and `cosine` fall to zero at stop.envSteps (or stop.updates).
                                  Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              entropyCoefficient:
                                description: 'The weight of the entropy bonus. Default: 0.01.'
                                maximum: 100
                                minimum: 0
                                type: number
                              entropyCoefficientSchedule:
                                description: 'How entropyCoefficient falls over the run. Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              valueCoefficient:
                                description: 'The weight of the value loss, a mean squared error. Default: 0.5.'
                                maximum: 1000
                                minimum: 0
                                type: number
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 0.5.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              normalizeAdvantages:
                                description: 'Give each batch''s advantages mean 0 and variance 1, over all ranks.
                                  Default: true.'
                                type: boolean
                              normalizeValues:
                                description: 'Normalise value targets by their running mean and variance, so that
                                  the scale of rewards does not matter. Default: true.'
                                type: boolean
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              criticWarmupEnvSteps:
                                maximum: 1000000000000000
                                minimum: 0
                                type: integer
                                description: 'With resumeFrom.weightsOnly, only the new critic learns for this many
                                  environment steps. The learning rate then rises from zero over as many again,
                                  unless it is adaptive. Default: 10000 or five batches, whichever is more, for
                                  a policy from another algorithm, and otherwise 0.'
                                format: int64
                              batchSize:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Environment steps in a batch, over all ranks. It does not change with
                                  the number of workers. Default: the size nearest to 512 that holds whole fragments.'
                                format: int64
                              fragmentLength:
                                description: 'Consecutive steps of one environment in a batch. Default: 32.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              vtraceLambda:
                                description: 'V-trace''s lambda, which trades bias (0) against variance (1). With
                                  no policy lag, it equals GAE''s lambda. Default: 1.0.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rhoClip:
                                description: 'The cap on the importance weight of each step''s own error: V-trace''s
                                  rho-bar. Default: 1.0.'
                                maximum: 1000
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              traceClip:
                                description: 'The cap on the importance weights that carry errors back in time:
                                  V-trace''s c-bar. Default: 1.0.'
                                maximum: 1000
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              maxPolicyLag:
                                description: 'A fragment is discarded if its policy is more than this many batches
                                  old. Workers are throttled so that this is rare. Default: 16.'
                                maximum: 100000
                                minimum: 0
                                type: integer
                                format: int64
                          dqn:
                            description: Deep Q-learning, for one Discrete action. With several workers and prioritised
                              replay it is Ape-X.
                            type: object
                            properties:
                              batchSize:
                                description: 'Environment steps in one update, over all ranks. Default: 256.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              fragmentLength:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Steps that a worker takes in each environment before it sends them
                                  and gets new weights. Default: enough for one update at replayRatio, and at most
                                  32; with prioritised replay, 32.'
                                format: int64
                              replay:
                                description: The replay buffer. Each rank holds an equal share of it.
                                type: object
                                x-kubernetes-validations:
                                - message: a step's priority would not fit its substitute goal, so set only one
                                    of hindsight and prioritized
                                  rule: '!has(self.hindsight) || !has(self.prioritized) || !self.prioritized'
                                - message: hindsight chooses its goals in host memory, so set only one of hindsight
                                    and onDevice
                                  rule: '!has(self.hindsight) || !has(self.onDevice) || !self.onDevice'
                                properties:
                                  capacity:
                                    description: 'Observations that the buffer holds, over all ranks. The last observation
                                      of each episode counts too. Default: 1000000.'
                                    maximum: 2147483647
                                    minimum: 1
                                    type: integer
                                    format: int64
                                  saveInCheckpoints:
                                    description: 'Store the buffer in every checkpoint. Without it, a resumed job
                                      samples learningStarts steps before it updates. Default: false.'
                                    type: boolean
                                  onDevice:
                                    description: 'Keep observations and actions on each rank''s GPU, if they fit
                                      in half of its free memory. Otherwise they stay in host memory, and an Event
                                      says so. Default: false.'
                                    type: boolean
                                  hindsight:
                                    description: Also replay steps as if their goal had been one that was achieved.
                                      The observation must have the keys achieved_goal and desired_goal, and the
                                      environment a compute_reward method.
                                    type: object
                                    properties:
                                      goals:
                                        description: 'Replayed steps with a substitute goal, for each step with
                                          its own goal. The substitute is a goal that was achieved later in the
                                          same episode. Default: 4.'
                                        maximum: 100
                                        minimum: 1
                                        type: integer
                                        format: int64
                                  prioritized:
                                    description: 'Sample steps in proportion to their TD errors (Schaul et al.,
                                      arXiv:1511.05952). Default: false.'
                                    type: boolean
                                  alpha:
                                    description: 'The exponent of the TD error in a step''s priority. With 0, replay
                                      is uniform. Default: 0.6.'
                                    maximum: 10
                                    minimum: 0
                                    type: number
                                  beta:
                                    description: 'The exponent of the importance weights. With 1, they fully correct
                                      the bias of prioritised replay. Default: 0.4.'
                                    maximum: 1
                                    minimum: 0
                                    type: number
                              replayRatio:
                                description: 'Steps trained on for each step sampled, counted from learningStarts.
                                  Sampling or training waits when it gets ahead of this ratio. With 0, neither waits.
                                  Default: 0.0.'
                                maximum: 1000000000.0
                                minimum: 0
                                type: number
                              learningStarts:
                                description: 'Environment steps to gather before the first update. Default: 1000.'
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                format: int64
                              publishEveryUpdates:
                                description: 'Publish new weights to the workers after this many updates. Default:
                                  1.'
                                maximum: 1000000
                                minimum: 1
                                type: integer
                                format: int64
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              distributional:
                                description: 'Predict a distribution over returns, and learn it by cross-entropy.
                                  Default: predict only the mean.'
                                required:
                                - min
                                - max
                                type: object
                                x-kubernetes-validations:
                                - message: min must be below max
                                  rule: self.min < self.max
                                properties:
                                  atoms:
                                    description: 'The number of values, which are evenly spaced from min to max.
                                      Default: 101.'
                                    maximum: 1024
                                    minimum: 2
                                    type: integer
                                    format: int64
                                  min:
                                    description: The lowest discounted return that the critic can predict, after
                                      rewardScale.
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                                  max:
                                    description: The highest discounted return that the critic can predict, after
                                      rewardScale. A reward of r in every step gives a return of r / (1 - gamma).
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                              nStep:
                                description: 'The n of n-step returns: the rewards summed before bootstrapping.
                                  The sum stops at the end of an episode. Default: 3.'
                                maximum: 100
                                minimum: 1
                                type: integer
                                format: int64
                              learningRate:
                                description: 'Adam''s learning rate, for every network. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 10.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              tau:
                                description: 'The Polyak coefficient: how far each target update moves the target
                                  networks towards the trained ones. Default: 0.005.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              targetUpdateEveryEnvSteps:
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                description: 'Environment steps between target network updates. Default: the targets
                                  are updated with the trained networks.'
                                format: int64
                              double:
                                description: 'Double DQN: choose the next action with the trained network, and value
                                  it with the target network. Default: true.'
                                type: boolean
                              dueling:
                                description: 'Dueling DQN: predict a state''s value and its actions'' advantages
                                  separately. Default: true.'
                                type: boolean
                              exploration:
                                description: How often workers act at random.
                                type: object
                                properties:
                                  ladder:
                                    type: boolean
                                    description: 'Give each worker its own exploration rate, as Ape-X does. Default:
                                      true with prioritised replay and two or more workers.'
                                  initial:
                                    description: 'Epsilon, the probability of a random action, at the start. Default:
                                      1.0.'
                                    maximum: 1
                                    minimum: 0
                                    type: number
                                  final:
                                    description: 'Epsilon after decayEnvSteps. Default: 0.05.'
                                    maximum: 1
                                    minimum: 0
                                    type: number
                                  decayEnvSteps:
                                    description: 'Environment steps over which epsilon falls linearly. Default:
                                      20000.'
                                    maximum: 1000000000000000
                                    minimum: 1
                                    type: integer
                                    format: int64
                                  ladderTop:
                                    description: 'With `ladder`, worker i of N has the epsilon ladderTop ^ (1 +
                                      ladderSpan * i / (N - 1)). Default: 0.4.'
                                    maximum: 1
                                    type: number
                                    minimum: 0
                                    exclusiveMinimum: true
                                  ladderSpan:
                                    description: 'With `ladder`, how widely the workers'' epsilons are spread. See
                                      ladderTop. Default: 7.0.'
                                    maximum: 100
                                    minimum: 0
                                    type: number
                          ddpg:
                            description: DDPG or TD3, for bounded Box actions. With several workers and prioritised
                              replay it is Ape-X.
                            type: object
                            properties:
                              batchSize:
                                description: 'Environment steps in one update, over all ranks. Default: 256.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              fragmentLength:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Steps that a worker takes in each environment before it sends them
                                  and gets new weights. Default: enough for one update at replayRatio, and at most
                                  32; with prioritised replay, 32.'
                                format: int64
                              replay:
                                description: The replay buffer. Each rank holds an equal share of it.
                                type: object
                                x-kubernetes-validations:
                                - message: a step's priority would not fit its substitute goal, so set only one
                                    of hindsight and prioritized
                                  rule: '!has(self.hindsight) || !has(self.prioritized) || !self.prioritized'
                                - message: hindsight chooses its goals in host memory, so set only one of hindsight
                                    and onDevice
                                  rule: '!has(self.hindsight) || !has(self.onDevice) || !self.onDevice'
                                properties:
                                  capacity:
                                    description: 'Observations that the buffer holds, over all ranks. The last observation
                                      of each episode counts too. Default: 1000000.'
                                    maximum: 2147483647
                                    minimum: 1
                                    type: integer
                                    format: int64
                                  saveInCheckpoints:
                                    description: 'Store the buffer in every checkpoint. Without it, a resumed job
                                      samples learningStarts steps before it updates. Default: false.'
                                    type: boolean
                                  onDevice:
                                    description: 'Keep observations and actions on each rank''s GPU, if they fit
                                      in half of its free memory. Otherwise they stay in host memory, and an Event
                                      says so. Default: false.'
                                    type: boolean
                                  hindsight:
                                    description: Also replay steps as if their goal had been one that was achieved.
                                      The observation must have the keys achieved_goal and desired_goal, and the
                                      environment a compute_reward method.
                                    type: object
                                    properties:
                                      goals:
                                        description: 'Replayed steps with a substitute goal, for each step with
                                          its own goal. The substitute is a goal that was achieved later in the
                                          same episode. Default: 4.'
                                        maximum: 100
                                        minimum: 1
                                        type: integer
                                        format: int64
                                  prioritized:
                                    description: 'Sample steps in proportion to their TD errors (Schaul et al.,
                                      arXiv:1511.05952). Default: false.'
                                    type: boolean
                                  alpha:
                                    description: 'The exponent of the TD error in a step''s priority. With 0, replay
                                      is uniform. Default: 0.6.'
                                    maximum: 10
                                    minimum: 0
                                    type: number
                                  beta:
                                    description: 'The exponent of the importance weights. With 1, they fully correct
                                      the bias of prioritised replay. Default: 0.4.'
                                    maximum: 1
                                    minimum: 0
                                    type: number
                              replayRatio:
                                description: 'Steps trained on for each step sampled, counted from learningStarts.
                                  Sampling or training waits when it gets ahead of this ratio. With 0, neither waits.
                                  Default: 0.0.'
                                maximum: 1000000000.0
                                minimum: 0
                                type: number
                              learningStarts:
                                description: 'Environment steps to gather before the first update. Default: 1000.'
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                format: int64
                              publishEveryUpdates:
                                description: 'Publish new weights to the workers after this many updates. Default:
                                  1.'
                                maximum: 1000000
                                minimum: 1
                                type: integer
                                format: int64
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              distributional:
                                description: 'Predict a distribution over returns, and learn it by cross-entropy.
                                  Default: predict only the mean.'
                                required:
                                - min
                                - max
                                type: object
                                x-kubernetes-validations:
                                - message: min must be below max
                                  rule: self.min < self.max
                                properties:
                                  atoms:
                                    description: 'The number of values, which are evenly spaced from min to max.
                                      Default: 101.'
                                    maximum: 1024
                                    minimum: 2
                                    type: integer
                                    format: int64
                                  min:
                                    description: The lowest discounted return that the critic can predict, after
                                      rewardScale.
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                                  max:
                                    description: The highest discounted return that the critic can predict, after
                                      rewardScale. A reward of r in every step gives a return of r / (1 - gamma).
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                              nStep:
                                description: 'The n of n-step returns: the rewards summed before bootstrapping.
                                  The sum stops at the end of an episode. Default: 1.'
                                maximum: 100
                                minimum: 1
                                type: integer
                                format: int64
                              learningRate:
                                description: 'Adam''s learning rate, for every network. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 10.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              tau:
                                description: 'The Polyak coefficient: how far each target update moves the target
                                  networks towards the trained ones. Default: 0.005.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              targetUpdateEveryEnvSteps:
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                description: 'Environment steps between target network updates. Default: the targets
                                  are updated with the trained networks.'
                                format: int64
                              exploration:
                                description: The noise on workers' actions. With Gaussian noise, workers act at
                                  random until learningStarts.
                                type: object
                                properties:
                                  ladder:
                                    type: boolean
                                    description: 'Give each worker its own exploration rate, as Ape-X does. Default:
                                      true with prioritised replay and two or more workers.'
                                  noise:
                                    description: 'Gaussian noise is independent at each step. Ornstein-Uhlenbeck
                                      noise is correlated in time, and is reset with each episode. Default: "gaussian".'
                                    enum:
                                    - gaussian
                                    - ornsteinUhlenbeck
                                    type: string
                                    maxLength: 17
                                  scale:
                                    description: 'The standard deviation of each step''s new noise, where 1 is half
                                      the range between an action''s bounds. Default: 0.1.'
                                    maximum: 100
                                    minimum: 0
                                    type: number
                                  theta:
                                    description: 'The share of Ornstein-Uhlenbeck noise that fades at each step.
                                      Default: 0.15.'
                                    maximum: 1
                                    type: number
                                    minimum: 0
                                    exclusiveMinimum: true
                                  ladderBottom:
                                    description: 'With `ladder`, the noise of worker i of N is scale * ladderBottom
                                      ^ (i / (N - 1)). Default: 0.1.'
                                    maximum: 1
                                    type: number
                                    minimum: 0
                                    exclusiveMinimum: true
                              twinCritics:
                                description: 'Bootstrap from the lower of two critics, as TD3 does. Default: false.'
                                type: boolean
                              policyDelay:
                                description: 'Critic updates for each update of the actor and the target networks.
                                  TD3 uses 2. Default: 1.'
                                maximum: 1000
                                minimum: 1
                                type: integer
                                format: int64
                              targetNoise:
                                description: 'The standard deviation of the noise that smooths the target action.
                                  TD3 uses 0.2. Default: 0.0.'
                                maximum: 100
                                minimum: 0
                                type: number
                              targetNoiseClip:
                                description: 'targetNoise is clipped to this magnitude. Default: 0.5.'
                                maximum: 100
                                minimum: 0
                                type: number
                          sac:
                            description: Soft actor-critic, for bounded Box actions.
                            type: object
                            properties:
                              batchSize:
                                description: 'Environment steps in one update, over all ranks. Default: 256.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              fragmentLength:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Steps that a worker takes in each environment before it sends them
                                  and gets new weights. Default: enough for one update at replayRatio, and at most
                                  32; with prioritised replay, 32.'
                                format: int64
                              replay:
                                description: The replay buffer. Each rank holds an equal share of it.
                                type: object
                                x-kubernetes-validations:
                                - message: a step's priority would not fit its substitute goal, so set only one
                                    of hindsight and prioritized
                                  rule: '!has(self.hindsight) || !has(self.prioritized) || !self.prioritized'
                                - message: hindsight chooses its goals in host memory, so set only one of hindsight
                                    and onDevice
                                  rule: '!has(self.hindsight) || !has(self.onDevice) || !self.onDevice'
                                properties:
                                  capacity:
                                    description: 'Observations that the buffer holds, over all ranks. The last observation
                                      of each episode counts too. Default: 1000000.'
                                    maximum: 2147483647
                                    minimum: 1
                                    type: integer
                                    format: int64
                                  saveInCheckpoints:
                                    description: 'Store the buffer in every checkpoint. Without it, a resumed job
                                      samples learningStarts steps before it updates. Default: false.'
                                    type: boolean
                                  onDevice:
                                    description: 'Keep observations and actions on each rank''s GPU, if they fit
                                      in half of its free memory. Otherwise they stay in host memory, and an Event
                                      says so. Default: false.'
                                    type: boolean
                                  hindsight:
                                    description: Also replay steps as if their goal had been one that was achieved.
                                      The observation must have the keys achieved_goal and desired_goal, and the
                                      environment a compute_reward method.
                                    type: object
                                    properties:
                                      goals:
                                        description: 'Replayed steps with a substitute goal, for each step with
                                          its own goal. The substitute is a goal that was achieved later in the
                                          same episode. Default: 4.'
                                        maximum: 100
                                        minimum: 1
                                        type: integer
                                        format: int64
                                  prioritized:
                                    description: 'Sample steps in proportion to their TD errors (Schaul et al.,
                                      arXiv:1511.05952). Default: false.'
                                    type: boolean
                                  alpha:
                                    description: 'The exponent of the TD error in a step''s priority. With 0, replay
                                      is uniform. Default: 0.6.'
                                    maximum: 10
                                    minimum: 0
                                    type: number
                                  beta:
                                    description: 'The exponent of the importance weights. With 1, they fully correct
                                      the bias of prioritised replay. Default: 0.4.'
                                    maximum: 1
                                    minimum: 0
                                    type: number
                              replayRatio:
                                description: 'Steps trained on for each step sampled, counted from learningStarts.
                                  Sampling or training waits when it gets ahead of this ratio. With 0, neither waits.
                                  Default: 256.0.'
                                maximum: 1000000000.0
                                minimum: 0
                                type: number
                              learningStarts:
                                description: 'Environment steps to gather before the first update. Default: 1000.'
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                format: int64
                              publishEveryUpdates:
                                description: 'Publish new weights to the workers after this many updates. Default:
                                  1.'
                                maximum: 1000000
                                minimum: 1
                                type: integer
                                format: int64
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              distributional:
                                description: 'Predict a distribution over returns, and learn it by cross-entropy.
                                  Default: predict only the mean.'
                                required:
                                - min
                                - max
                                type: object
                                x-kubernetes-validations:
                                - message: min must be below max
                                  rule: self.min < self.max
                                properties:
                                  atoms:
                                    description: 'The number of values, which are evenly spaced from min to max.
                                      Default: 101.'
                                    maximum: 1024
                                    minimum: 2
                                    type: integer
                                    format: int64
                                  min:
                                    description: The lowest discounted return that the critic can predict, after
                                      rewardScale.
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                                  max:
                                    description: The highest discounted return that the critic can predict, after
                                      rewardScale. A reward of r in every step gives a return of r / (1 - gamma).
                                    maximum: 1000000000000000.0
                                    minimum: -1000000000000000.0
                                    type: number
                              nStep:
                                description: 'The n of n-step returns: the rewards summed before bootstrapping.
                                  The sum stops at the end of an episode. Default: 1.'
                                maximum: 100
                                minimum: 1
                                type: integer
                                format: int64
                              learningRate:
                                description: 'Adam''s learning rate, for every network. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 10.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              tau:
                                description: 'The Polyak coefficient: how far each target update moves the target
                                  networks towards the trained ones. Default: 0.005.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              targetUpdateEveryEnvSteps:
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                description: 'Environment steps between target network updates. Default: the targets
                                  are updated with the trained networks.'
                                format: int64
                              averageCritics:
                                type: boolean
                                description: 'Use the mean of the two critics, as FastSAC does. Default: false,
                                  which uses the lower one.'
                              initialTemperature:
                                description: 'The weight of the entropy bonus at the start. Default: 1.0.'
                                maximum: 1000
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              tuneTemperature:
                                description: 'Change the temperature so as to hold the policy''s entropy at targetEntropy.
                                  Default: true.'
                                type: boolean
                              targetEntropy:
                                type: number
                                description: 'The entropy to aim for, in nats, with actions scaled to lie between
                                  -1 and 1. Default: minus the number of action dimensions.'
                              criticWarmupEnvSteps:
                                maximum: 1000000000000000
                                minimum: 0
                                type: integer
                                description: 'With resumeFrom.weightsOnly, only the new critics learn for this many
                                  environment steps, and the policy acts from the first step. Default: 5000 more
                                  than learningStarts for a policy from another algorithm, and otherwise 0.'
                                format: int64
                          dreamerv3:
                            description: 'DreamerV3: learns a model of the environment, and trains the policy inside
                              that model.'
                            type: object
                            properties:
                              batchSize:
                                description: 'Environment steps in one update, over all ranks, in whole sequences.
                                  Default: 1024.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              fragmentLength:
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                description: 'Steps that a worker takes in each environment before it sends them
                                  and gets new weights. Default: enough for one update at replayRatio, and at most
                                  32; with prioritised replay, 32.'
                                format: int64
                              replay:
                                description: The replay buffer. Each rank holds an equal share of it.
                                type: object
                                properties:
                                  capacity:
                                    description: 'Observations that the buffer holds, over all ranks. The last observation
                                      of each episode counts too. Default: 1000000.'
                                    maximum: 2147483647
                                    minimum: 1
                                    type: integer
                                    format: int64
                                  saveInCheckpoints:
                                    description: 'Store the buffer in every checkpoint. Without it, a resumed job
                                      samples learningStarts steps before it updates. Default: false.'
                                    type: boolean
                                  onDevice:
                                    description: 'Keep observations and actions on each rank''s GPU, if they fit
                                      in half of its free memory. Otherwise they stay in host memory, and an Event
                                      says so. Default: false.'
                                    type: boolean
                              replayRatio:
                                description: 'Steps trained on for each step sampled, counted from learningStarts.
                                  Sampling or training waits when it gets ahead of this ratio. With 0, neither waits.
                                  Default: 512.0.'
                                maximum: 1000000000.0
                                minimum: 0
                                type: number
                              learningStarts:
                                description: 'Environment steps to gather before the first update. Default: 1024.'
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                format: int64
                              publishEveryUpdates:
                                description: 'Publish new weights to the workers after this many updates. Default:
                                  1.'
                                maximum: 1000000
                                minimum: 1
                                type: integer
                                format: int64
                              gamma:
                                description: 'The discount factor. Default: 0.997.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rewardScale:
                                description: 'Multiplies rewards for learning. Reported returns stay raw. Default:
                                  1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              clipRewards:
                                description: 'Learn from the sign of each reward, as is usual for Atari. Reported
                                  returns stay raw. Default: false.'
                                type: boolean
                              size:
                                description: 'The size of every network. `tiny` is for CPUs. Default: "S".'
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
                                description: 'Consecutive steps in each replayed sequence. Default: 64.'
                                maximum: 4096
                                minimum: 2
                                type: integer
                                format: int64
                              horizon:
                                description: 'Steps imagined from each replayed step. Default: 15.'
                                maximum: 1000
                                minimum: 1
                                type: integer
                                format: int64
                              returnLambda:
                                description: 'The lambda of the imagined returns, which trades bias (0) against
                                  variance (1). Default: 0.95.'
                                maximum: 1
                                minimum: 0
                                type: number
                              worldModelLearningRate:
                                description: 'The world model''s learning rate. Default: 0.0001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              actorLearningRate:
                                description: 'The actor''s learning rate. Default: 3e-05.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              criticLearningRate:
                                description: 'The critic''s learning rate. Default: 3e-05.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              entropyCoefficient:
                                description: 'The weight of the actor''s entropy bonus. Default: 0.0003.'
                                maximum: 100
                                minimum: 0
                                type: number
                          bc:
                            description: Behaviour cloning of the job's `dataset`, or distillation of a teacher.
                            type: object
                            x-kubernetes-validations:
                            - message: a random teacher has nothing to teach, so name a run or a factory
                              rule: '!has(self.teacher) || !has(self.teacher.random)'
                            properties:
                              batchSize:
                                description: 'Steps in one update, over all ranks. Default: 256.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              learningRate:
                                description: 'Adam''s learning rate, for every network. Default: 0.001.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              learningRateSchedule:
                                description: 'With `linear` or `cosine`, the policy''s rate falls to zero at stop.updates
                                  (or stop.envSteps). Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 10.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              bufferSteps:
                                maximum: 2147483647
                                minimum: 1024
                                type: integer
                                description: 'Steps that are held in memory, over all ranks. A larger dataset streams
                                  through them. Default: 1000000, or as many as fit in 512 MB.'
                                format: int64
                              replayRatio:
                                maximum: 1000000000.0
                                type: number
                                description: 'Steps trained on for each new step, while a dataset streams or a teacher
                                  labels. Default: 4 for a dataset, and 32 for a teacher.'
                                minimum: 0
                                exclusiveMinimum: true
                              minStd:
                                description: 'The least standard deviation of continuous actions, where 1 is half
                                  the range between their bounds. A job that starts from this policy explores with
                                  the deviation that it learned. Default: 0.1.'
                                maximum: 100
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              squash:
                                type: boolean
                                description: 'Train SAC''s policy network, whose actions pass through a tanh, so
                                  that sac can start from it. With false, train PPO''s, so that ppo, appo and impala
                                  can. Default: false, but true for iql with bounded Box actions.'
                              teacher:
                                description: Distil this player instead of cloning a dataset. The policy acts, and
                                  learns what the teacher would have done. The teacher may read parts of the observation
                                  that model.inputs leaves out.
                                type: object
                                x-kubernetes-validations:
                                - message: 'set exactly one of: random, factory, run'
                                  rule: '(has(self.random) ? 1 : 0) + (has(self.factory) ? 1 : 0) + (has(self.run)
                                    ? 1 : 0) == 1'
                                - message: kwargs are for a factory, so set factory or remove them
                                  rule: '!has(self.kwargs) || has(self.factory)'
                                properties:
                                  random:
                                    description: 'Written as `random: {}`. It chooses uniformly among the allowed
                                      actions.'
                                    type: object
                                    properties: {}
                                  factory:
                                    maxLength: 256
                                    pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                    type: string
                                    description: '`module:callable`, called as (observation_space, action_space,
                                      **kwargs). It returns an object with `act(obs, info)`, and optionally `reset()`,
                                      which is called before each episode.'
                                  kwargs:
                                    type: object
                                    description: Keyword arguments for the factory.
                                    x-kubernetes-preserve-unknown-fields: true
                                  run:
                                    description: A policy that another run trained. The job keeps a copy, so that
                                      run may be deleted once training has begun.
                                    type: object
                                    x-kubernetes-validations:
                                    - message: endpoint, region and secretName are for S3, so set uri too, or remove
                                        them
                                      rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                                    - message: a run is in one place, so remove claimName or uri
                                      rule: '!has(self.claimName) || !has(self.uri)'
                                    - message: name the run with path or uri, as in its job's status.runDirectory
                                      rule: has(self.path) || has(self.uri)
                                    properties:
                                      claimName:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                        description: A PersistentVolumeClaim in the job's namespace. Only the driver
                                          pod mounts it.
                                      uri:
                                        maxLength: 128
                                        pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                                        type: string
                                        description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                                      endpoint:
                                        maxLength: 256
                                        pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                                        type: string
                                        description: The URL of an S3 server other than Amazon's.
                                      region:
                                        maxLength: 63
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                        type: string
                                        description: The bucket's region.
                                      secretName:
                                        maxLength: 253
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                        type: string
                                        description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and
                                          optionally AWS_SESSION_TOKEN. Only the driver pod sees it. Default: the
                                          driver pod''s own cloud identity.'
                                      path:
                                        maxLength: 1024
                                        minLength: 1
                                        type: string
                                        description: The run's directory, on claimName or below uri. With neither,
                                          the path is in this job's own `storage`, or is a local directory in a
                                          local run.
                                      checkpoint:
                                        maxLength: 64
                                        pattern: ^(latest|best|((checkpoints|best|milestones)/)?[0-9]+-[0-9]+)$
                                        type: string
                                        description: 'Which checkpoint to load: `latest`, `best`, or a name such
                                          as `1-3`. Default: the best, or else the latest.'
                                      policy:
                                        maxLength: 32
                                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                        type: string
                                        description: 'Which of that run''s policies plays. Default: for each agent,
                                          the one that played it there, or else the first.'
                                      explore:
                                        description: 'Sample actions, as in training, instead of taking the best
                                          one. Default: false.'
                                        type: boolean
                              heldOutShare:
                                description: 'The share of the dataset''s episodes that are never trained on, and
                                  give heldOutLoss. Default: 0.05.'
                                maximum: 0.5
                                minimum: 0
                                type: number
                              sequenceLength:
                                description: 'With model.recurrent, the consecutive steps in one sample. The policy
                                  cannot learn to remember for longer. Default: 32.'
                                maximum: 4096
                                minimum: 2
                                type: integer
                                format: int64
                              burnIn:
                                description: 'With model.recurrent, the first steps of a sequence that begins in
                                  mid-episode only warm up the memory. Default: 8.'
                                maximum: 4095
                                minimum: 0
                                type: integer
                                format: int64
                          iql:
                            description: 'Implicit Q-learning: offline RL, which can do better than the job''s `dataset`
                              without acting.'
                            type: object
                            properties:
                              batchSize:
                                description: 'Steps in one update, over all ranks. Default: 256.'
                                maximum: 67108864
                                minimum: 1
                                type: integer
                                format: int64
                              learningRate:
                                description: 'Adam''s learning rate, for every network. Default: 0.0003.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              learningRateSchedule:
                                description: 'With `linear` or `cosine`, the policy''s rate falls to zero at stop.updates
                                  (or stop.envSteps). Default: "constant".'
                                enum:
                                - constant
                                - linear
                                - cosine
                                type: string
                                maxLength: 8
                              maxGradientNorm:
                                description: 'Gradients are clipped to this norm, after they are averaged over the
                                  ranks. Default: 10.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              bufferSteps:
                                maximum: 2147483647
                                minimum: 1024
                                type: integer
                                description: 'Steps that are held in memory, over all ranks. A larger dataset streams
                                  through them. Default: 1000000, or as many as fit in 512 MB.'
                                format: int64
                              replayRatio:
                                maximum: 1000000000.0
                                type: number
                                description: 'Steps trained on for each new step, while a dataset streams or a teacher
                                  labels. Default: 4 for a dataset, and 32 for a teacher.'
                                minimum: 0
                                exclusiveMinimum: true
                              minStd:
                                description: 'The least standard deviation of continuous actions, where 1 is half
                                  the range between their bounds. A job that starts from this policy explores with
                                  the deviation that it learned. Default: 0.1.'
                                maximum: 100
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              squash:
                                type: boolean
                                description: 'Train SAC''s policy network, whose actions pass through a tanh, so
                                  that sac can start from it. With false, train PPO''s, so that ppo, appo and impala
                                  can. Default: false, but true for iql with bounded Box actions.'
                              gamma:
                                description: 'The discount factor. Default: 0.99.'
                                maximum: 1
                                minimum: 0
                                type: number
                              rewardScale:
                                description: 'Multiplies rewards for learning. It is usual to make the dataset''s
                                  best and worst returns differ by 1000. Default: 1.0.'
                                maximum: 1000000000.0
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              tau:
                                description: 'The Polyak coefficient: how far each update moves the target critics
                                  towards the trained ones. Default: 0.005.'
                                maximum: 1
                                type: number
                                minimum: 0
                                exclusiveMinimum: true
                              expectile:
                                description: 'A state''s value is this expectile of its actions'' values: their
                                  mean at 0.5, and their maximum towards 1. Default: 0.7.'
                                minimum: 0.5
                                type: number
                                maximum: 1
                                exclusiveMaximum: true
                              inverseTemperature:
                                description: 'The policy clones each action with the weight exp(inverseTemperature
                                  * advantage). With 0, it clones all. Default: 3.0.'
                                maximum: 1000
                                minimum: 0
                                type: number
                              maxWeight:
                                description: 'The largest such weight. Default: 100.0.'
                                maximum: 1000000000.0
                                minimum: 1
                                type: number
                          custom:
                            description: 'Your own subclass of Algorithm, called as (settings, setup, **kwargs).
                              It takes its settings and batch sizes from the built-in algorithm that is set beside
                              it, or else from `ppo: {}`.'
                            required:
                            - factory
                            type: object
                            properties:
                              factory:
                                description: The callable, written as `module:callable`.
                                maxLength: 256
                                pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                type: string
                              kwargs:
                                description: Keyword arguments for the callable.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                      dataset:
                        description: A Minari dataset. bc and iql train only on it, with no rollout pods. An algorithm
                          with a replay buffer fills that from it first.
                        type: object
                        x-kubernetes-validations:
                        - message: endpoint, region and secretName are for S3, so set uri too, or remove them
                          rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                        - message: a dataset is in one place, so remove claimName or uri
                          rule: '!has(self.claimName) || !has(self.uri)'
                        - message: 'set at least one of: path, uri'
                          rule: '(has(self.path) ? 1 : 0) + (has(self.uri) ? 1 : 0) >= 1'
                        properties:
                          claimName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: A PersistentVolumeClaim in the job's namespace, which every learner pod
                              mounts read-only.
                          uri:
                            maxLength: 128
                            pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                            type: string
                            description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                          endpoint:
                            maxLength: 256
                            pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                            type: string
                            description: The URL of an S3 server other than Amazon's.
                          region:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                            description: The bucket's region.
                          secretName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: 'A Secret with the same keys as storage.secretName. The learner pods see
                              it. Default: their own cloud identity.'
                          path:
                            maxLength: 1024
                            minLength: 1
                            type: string
                            description: The dataset's directory, on claimName or below uri. A local run takes it
                              from the working directory, and ignores claimName.
                      model:
                        description: The architecture of the policy and value networks.
                        type: object
                        properties:
                          inputs:
                            maxItems: 64
                            minItems: 1
                            type: array
                            description: 'The keys of a Dict observation that the policy reads, dotted where nested.
                              A loaded or exported policy takes only these. Keys that no network reads are dropped.
                              Default: all.'
                            items:
                              maxLength: 256
                              minLength: 1
                              type: string
                          hidden:
                            maxItems: 16
                            type: array
                            description: 'The widths of the hidden layers, which follow any encoder and recurrent
                              cell. The policy and the value function each have their own. Default: [64, 64], but
                              [256, 256] for dqn, ddpg, sac, iql''s critics and a policy with `squash`; or none
                              when every observation is an image.'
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
                            description: 'The activation after each hidden layer. Default: tanh, but relu where
                              `hidden` defaults to [256, 256].'
                            maxLength: 4
                          layerNorm:
                            type: boolean
                            description: 'Apply layer normalisation before the activation of each hidden layer,
                              in the policy and in the critic. Default: false.'
                          initialStd:
                            description: 'The standard deviation that continuous actions start with, where 1 is
                              half the range between their bounds. Default: 1.0.'
                            maximum: 100
                            type: number
                            minimum: 0
                            exclusiveMinimum: true
                          stateDependentStd:
                            type: boolean
                            description: 'Let the policy''s network predict the standard deviation of continuous
                              actions, for ppo, appo and impala. Default: false, so that it is learned but is the
                              same in every state.'
                          normalizeObservations:
                            description: 'Standardise Box observations by their running mean and variance. Images
                              are only scaled. Default: true.'
                            type: boolean
                          imageEncoder:
                            description: '`nature` is the DQN paper''s network and `resnet` is IMPALA''s. `auto`
                              is `nature` for images of 36 pixels a side or more, and a small network for smaller
                              ones. Default: "auto".'
                            enum:
                            - auto
                            - nature
                            - resnet
                            type: string
                            maxLength: 6
                          encoder:
                            description: Your own encoder, in place of the built-in ones. It is called as (observation_space,
                              **kwargs) and returns a torch module that turns a batch of observations into [batch,
                              features].
                            required:
                            - factory
                            type: object
                            properties:
                              factory:
                                description: The callable, written as `module:callable`.
                                maxLength: 256
                                pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                type: string
                              kwargs:
                                description: Keyword arguments for the callable.
                                type: object
                                x-kubernetes-preserve-unknown-fields: true
                          recurrent:
                            description: Adds an LSTM or GRU layer, for tasks that need memory.
                            type: object
                            properties:
                              type:
                                description: 'The type of recurrent cell. Default: "lstm".'
                                enum:
                                - lstm
                                - gru
                                type: string
                                maxLength: 4
                              size:
                                description: 'The size of the recurrent state. Default: 64.'
                                maximum: 16384
                                minimum: 1
                                type: integer
                                format: int64
                          critic:
                            description: The critic's own inputs and layers, for ppo, appo, impala, sac, ddpg and
                              iql.
                            type: object
                            properties:
                              inputs:
                                maxItems: 64
                                minItems: 1
                                type: array
                                description: 'The keys of the observation that the critic reads. They may include
                                  keys that the policy does not read, such as a simulator''s privileged state. Default:
                                  the policy''s.'
                                items:
                                  maxLength: 256
                                  minLength: 1
                                  type: string
                              hidden:
                                maxItems: 16
                                type: array
                                description: 'The widths of the critic''s hidden layers. Default: model.hidden.'
                                items:
                                  maximum: 16384
                                  minimum: 1
                                  type: integer
                                  format: int64
                              globalState:
                                type: boolean
                                description: 'In a multi-agent game, the critic also reads the game''s `state()`,
                                  or else all agents'' observations. With ppo, this is MAPPO. Default: false.'
                      policies:
                        maxItems: 16
                        minItems: 1
                        type: array
                        description: 'The policies of a multi-agent game. meanReturn, `stop` and the best snapshot
                          follow the first trained one. Default: one policy for all agents.'
                        items:
                          description: One policy of a multi-agent job.
                          required:
                          - name
                          - agents
                          type: object
                          x-kubernetes-validations:
                          - message: a fixed policy is not trained, so remove its model
                            rule: '!has(self.fixed) || !has(self.model)'
                          properties:
                            name:
                              description: The policy's name in the status, the metrics and `--policy`.
                              maxLength: 32
                              pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                              type: string
                            agents:
                              description: Glob patterns of the agents that it plays, such as ["adversary_*"]. Each
                                agent must match exactly one policy.
                              maxItems: 64
                              minItems: 1
                              type: array
                              items:
                                maxLength: 128
                                minLength: 1
                                type: string
                            model:
                              description: Fields of `model` that differ for this policy. The others are as in the
                                job's `model`.
                              type: object
                              properties:
                                inputs:
                                  maxItems: 64
                                  minItems: 1
                                  type: array
                                  description: 'The keys of a Dict observation that the policy reads, dotted where
                                    nested. A loaded or exported policy takes only these. Keys that no network reads
                                    are dropped. Default: all.'
                                  items:
                                    maxLength: 256
                                    minLength: 1
                                    type: string
                                hidden:
                                  maxItems: 16
                                  type: array
                                  description: 'The widths of the hidden layers, which follow any encoder and recurrent
                                    cell. The policy and the value function each have their own. Default: [64, 64],
                                    but [256, 256] for dqn, ddpg, sac, iql''s critics and a policy with `squash`;
                                    or none when every observation is an image.'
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
                                  description: 'The activation after each hidden layer. Default: tanh, but relu
                                    where `hidden` defaults to [256, 256].'
                                  maxLength: 4
                                layerNorm:
                                  type: boolean
                                  description: 'Apply layer normalisation before the activation of each hidden layer,
                                    in the policy and in the critic. Default: false.'
                                initialStd:
                                  maximum: 100
                                  type: number
                                  description: The standard deviation that continuous actions start with, where
                                    1 is half the range between their bounds.
                                  minimum: 0
                                  exclusiveMinimum: true
                                stateDependentStd:
                                  type: boolean
                                  description: 'Let the policy''s network predict the standard deviation of continuous
                                    actions, for ppo, appo and impala. Default: false, so that it is learned but
                                    is the same in every state.'
                                normalizeObservations:
                                  type: boolean
                                  description: Standardise Box observations by their running mean and variance.
                                    Images are only scaled.
                                imageEncoder:
                                  enum:
                                  - auto
                                  - nature
                                  - resnet
                                  type: string
                                  description: '`nature` is the DQN paper''s network and `resnet` is IMPALA''s.
                                    `auto` is `nature` for images of 36 pixels a side or more, and a small network
                                    for smaller ones.'
                                  maxLength: 6
                                encoder:
                                  description: Your own encoder, in place of the built-in ones. It is called as
                                    (observation_space, **kwargs) and returns a torch module that turns a batch
                                    of observations into [batch, features].
                                  required:
                                  - factory
                                  type: object
                                  properties:
                                    factory:
                                      description: The callable, written as `module:callable`.
                                      maxLength: 256
                                      pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                      type: string
                                    kwargs:
                                      description: Keyword arguments for the callable.
                                      type: object
                                      x-kubernetes-preserve-unknown-fields: true
                                recurrent:
                                  description: Adds an LSTM or GRU layer, for tasks that need memory.
                                  type: object
                                  properties:
                                    type:
                                      description: 'The type of recurrent cell. Default: "lstm".'
                                      enum:
                                      - lstm
                                      - gru
                                      type: string
                                      maxLength: 4
                                    size:
                                      description: 'The size of the recurrent state. Default: 64.'
                                      maximum: 16384
                                      minimum: 1
                                      type: integer
                                      format: int64
                                critic:
                                  description: The critic's own inputs and layers, for ppo, appo, impala, sac, ddpg
                                    and iql.
                                  type: object
                                  properties:
                                    inputs:
                                      maxItems: 64
                                      minItems: 1
                                      type: array
                                      description: 'The keys of the observation that the critic reads. They may
                                        include keys that the policy does not read, such as a simulator''s privileged
                                        state. Default: the policy''s.'
                                      items:
                                        maxLength: 256
                                        minLength: 1
                                        type: string
                                    hidden:
                                      maxItems: 16
                                      type: array
                                      description: 'The widths of the critic''s hidden layers. Default: model.hidden.'
                                      items:
                                        maximum: 16384
                                        minimum: 1
                                        type: integer
                                        format: int64
                                    globalState:
                                      type: boolean
                                      description: 'In a multi-agent game, the critic also reads the game''s `state()`,
                                        or else all agents'' observations. With ppo, this is MAPPO. Default: false.'
                            fixed:
                              description: A player that takes the place of a trained policy.
                              type: object
                              x-kubernetes-validations:
                              - message: 'set exactly one of: random, factory, run'
                                rule: '(has(self.random) ? 1 : 0) + (has(self.factory) ? 1 : 0) + (has(self.run)
                                  ? 1 : 0) == 1'
                              - message: kwargs are for a factory, so set factory or remove them
                                rule: '!has(self.kwargs) || has(self.factory)'
                              properties:
                                random:
                                  description: 'Written as `random: {}`. It chooses uniformly among the allowed
                                    actions.'
                                  type: object
                                  properties: {}
                                factory:
                                  maxLength: 256
                                  pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                  type: string
                                  description: '`module:callable`, called as (observation_space, action_space, **kwargs).
                                    It returns an object with `act(obs, info)`, and optionally `reset()`, which
                                    is called before each episode.'
                                kwargs:
                                  type: object
                                  description: Keyword arguments for the factory.
                                  x-kubernetes-preserve-unknown-fields: true
                                run:
                                  description: A policy that another run trained. The job keeps a copy, so that
                                    run may be deleted once training has begun.
                                  type: object
                                  x-kubernetes-validations:
                                  - message: endpoint, region and secretName are for S3, so set uri too, or remove
                                      them
                                    rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                                  - message: a run is in one place, so remove claimName or uri
                                    rule: '!has(self.claimName) || !has(self.uri)'
                                  - message: name the run with path or uri, as in its job's status.runDirectory
                                    rule: has(self.path) || has(self.uri)
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                      description: A PersistentVolumeClaim in the job's namespace. Only the driver
                                        pod mounts it.
                                    uri:
                                      maxLength: 128
                                      pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                                      type: string
                                      description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                                    endpoint:
                                      maxLength: 256
                                      pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                                      type: string
                                      description: The URL of an S3 server other than Amazon's.
                                    region:
                                      maxLength: 63
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                      description: The bucket's region.
                                    secretName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                      description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally
                                        AWS_SESSION_TOKEN. Only the driver pod sees it. Default: the driver pod''s
                                        own cloud identity.'
                                    path:
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                      description: The run's directory, on claimName or below uri. With neither,
                                        the path is in this job's own `storage`, or is a local directory in a local
                                        run.
                                    checkpoint:
                                      maxLength: 64
                                      pattern: ^(latest|best|((checkpoints|best|milestones)/)?[0-9]+-[0-9]+)$
                                      type: string
                                      description: 'Which checkpoint to load: `latest`, `best`, or a name such as
                                        `1-3`. Default: the best, or else the latest.'
                                    policy:
                                      maxLength: 32
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                      description: 'Which of that run''s policies plays. Default: for each agent,
                                        the one that played it there, or else the first.'
                                    explore:
                                      description: 'Sample actions, as in training, instead of taking the best one.
                                        Default: false.'
                                      type: boolean
                      selfPlay:
                        description: Train one side of each game against the latest weights or a snapshot from a
                          pool. The sides take turns.
                        type: object
                        properties:
                          snapshotEveryEnvSteps:
                            description: 'Environment steps between the snapshots that join the pool of opponents.
                              Default: 50000.'
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            format: int64
                          poolSize:
                            description: 'The most snapshots in the pool. The oldest leaves first. Default: 10.'
                            maximum: 100
                            minimum: 1
                            type: integer
                            format: int64
                          latestShare:
                            description: 'The share of games in which the opponent has the latest weights. The others
                              are against the pool. Default: 0.5.'
                            minimum: 0
                            type: number
                            maximum: 1
                            exclusiveMaximum: true
                          sampling:
                            description: 'How an opponent is drawn from the pool. `prioritized` favours the snapshots
                              that still win. Default: "uniform".'
                            enum:
                            - uniform
                            - prioritized
                            type: string
                            maxLength: 11
                          teams:
                            maxItems: 16
                            minItems: 2
                            type: array
                            description: 'The sides of the game, each as glob patterns of its agents. Default: each
                              trained policy is a side, or each agent if there is only one trained policy.'
                            items:
                              maxItems: 64
                              minItems: 1
                              type: array
                              items:
                                maxLength: 128
                                minLength: 1
                                type: string
                      trial:
                        description: An RLExperiment sets this in each of its jobs. Leave it out of your own.
                        required:
                        - metric
                        type: object
                        properties:
                          metric:
                            description: The key of the curve that the job is scored by.
                            maxLength: 160
                            minLength: 1
                            type: string
                          scoreAtEnvSteps:
                            description: The step counts at which to record a score in status.scores.
                            maxItems: 8
                            type: array
                            items:
                              maximum: 1000000000000000
                              minimum: 1
                              type: integer
                              format: int64
                          pauseAtEnvSteps:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: At this step count, record a score, store a checkpoint for other members,
                              and wait for this field to change.
                            format: int64
                          evaluationSeed:
                            maximum: 4294967295
                            minimum: 0
                            type: integer
                            description: Selects the episodes of its evaluations, so that jobs with different seeds
                              are ranked on the same ones.
                            format: int64
                          adopt:
                            description: Replace the job's networks and optimisers with another member's. environment.kwargs
                              may change along with it.
                            required:
                            - run
                            - envSteps
                            type: object
                            properties:
                              run:
                                description: The name of that member's run directory, which lies beside this job's.
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                              envSteps:
                                description: The pauseAtEnvSteps at which that member stored it. The job adopts
                                  it only once.
                                maximum: 1000000000000000
                                minimum: 1
                                type: integer
                                format: int64
                      rollout:
                        description: The pods that step environments.
                        type: object
                        x-kubernetes-validations:
                        - message: GPUs come from a device plugin or from DRA, so remove gpuResourceName or gpuClaimTemplate
                          rule: '!has(self.gpuResourceName) || !has(self.gpuClaimTemplate)'
                        - message: gpuResourceName and gpuClaimTemplate only name a kind of GPU, so set gpusPerPod
                            too, or remove them
                          rule: '!has(self.gpuResourceName) && !has(self.gpuClaimTemplate) || has(self.gpusPerPod)
                            && self.gpusPerPod > 0'
                        properties:
                          image:
                            maxLength: 512
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                            type: string
                            description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA
                              trainer image.'
                          resources:
                            description: Overrides the CPU and memory that `kuberl plan` shows.
                            type: object
                            properties:
                              requests:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              limits:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                          sharedMemory:
                            description: The size of /dev/shm, which counts as memory. The default, and the minimum,
                              is what Ray's object store and NCCL need.
                            maxLength: 32
                            pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          podTemplate:
                            type: object
                            description: A pod template, merged strategically onto each pod of this role. Its container
                              is named `trainer`.
                            x-kubernetes-preserve-unknown-fields: true
                          gpusPerPod:
                            description: 'GPUs in each rollout pod, shared by its workers for inference. Default:
                              0.'
                            maximum: 64
                            minimum: 0
                            type: integer
                            format: int64
                          gpuResourceName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                            type: string
                            description: 'The resource that gpusPerPod counts, such as nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared
                              or amd.com/gpu. Default: nvidia.com/gpu.'
                          gpuClaimTemplate:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: Get GPUs through Dynamic Resource Allocation (DRA) instead. This names
                              a ResourceClaimTemplate for one GPU, in the job's namespace. Each pod gets gpusPerPod
                              claims from it.
                          replicas:
                            description: 'Rollout pods; `kubectl scale` sets this. With 0, each learner rank samples
                              for itself. Default: 1.'
                            maximum: 10000
                            minimum: 0
                            type: integer
                            format: int64
                          autoscale:
                            description: On a cluster, add rollout pods while the learner waits for data, and remove
                              them when it cannot keep up. Scaling starts from `replicas`, and never rewrites that
                              field.
                            required:
                            - maxReplicas
                            type: object
                            x-kubernetes-validations:
                            - message: minReplicas is above maxReplicas, so lower the first or raise the second
                              rule: '!has(self.minReplicas) || self.minReplicas <= self.maxReplicas'
                            properties:
                              minReplicas:
                                description: 'The fewest rollout pods. Default: 1.'
                                maximum: 10000
                                minimum: 1
                                type: integer
                                format: int64
                              maxReplicas:
                                description: The most rollout pods, such as 16.
                                maximum: 10000
                                minimum: 1
                                type: integer
                                format: int64
                              windowSeconds:
                                description: 'How long throughput is measured before the number of pods is changed
                                  again. Default: 30.'
                                maximum: 3600
                                minimum: 2
                                type: integer
                                format: int64
                          workersPerPod:
                            description: 'Sampling processes in each rollout pod. Default: 1.'
                            maximum: 256
                            minimum: 1
                            type: integer
                            format: int64
                          envsPerWorker:
                            description: 'Environments that each worker steps as one batch. Default: 8.'
                            maximum: 1048576
                            minimum: 1
                            type: integer
                            format: int64
                          maxRestarts:
                            description: 'How often one worker, or one crashed pod, may be replaced within ten minutes
                              before the attempt fails. Default: 3.'
                            maximum: 1000
                            minimum: 0
                            type: integer
                            format: int64
                          waitDeadlineSeconds:
                            description: 'When no rollout pod has been ready for this long, store a checkpoint,
                              free the learners and try again later. Default: 600.'
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            format: int64
                          stepDeadlineSeconds:
                            description: 'Replace a worker or evaluator that takes this long to build, reset or
                              step its environments once, since it has probably hung. A lower progressDeadlineSeconds
                              has the same effect. Default: 600.'
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            format: int64
                          fragmentDeadlineSeconds:
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            description: Replace a worker that takes this long to sample one fragment, even if it
                              has not hung.
                            format: int64
                      learner:
                        description: The pods that update the networks.
                        type: object
                        x-kubernetes-validations:
                        - message: GPUs come from a device plugin or from DRA, so remove gpuResourceName or gpuClaimTemplate
                          rule: '!has(self.gpuResourceName) || !has(self.gpuClaimTemplate)'
                        - message: gpuResourceName and gpuClaimTemplate only name a kind of GPU, so set gpusPerPod
                            too, or remove them
                          rule: '!has(self.gpuResourceName) && !has(self.gpuClaimTemplate) || has(self.gpusPerPod)
                            && self.gpusPerPod > 0'
                        - message: a pod with GPUs runs one rank on each, so remove ranksPerPod or gpusPerPod
                          rule: '!has(self.ranksPerPod) || !has(self.gpusPerPod) || self.gpusPerPod == 0'
                        properties:
                          image:
                            maxLength: 512
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                            type: string
                            description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA
                              trainer image.'
                          resources:
                            description: Overrides the CPU and memory that `kuberl plan` shows.
                            type: object
                            properties:
                              requests:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              limits:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                          sharedMemory:
                            description: The size of /dev/shm, which counts as memory. The default, and the minimum,
                              is what Ray's object store and NCCL need.
                            maxLength: 32
                            pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          podTemplate:
                            type: object
                            description: A pod template, merged strategically onto each pod of this role. Its container
                              is named `trainer`.
                            x-kubernetes-preserve-unknown-fields: true
                          gpusPerPod:
                            description: 'GPUs in each learner pod. Each GPU runs one rank. Default: 0.'
                            maximum: 64
                            minimum: 0
                            type: integer
                            format: int64
                          gpuResourceName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?/[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$
                            type: string
                            description: 'The resource that gpusPerPod counts, such as nvidia.com/mig-1g.10gb, nvidia.com/gpu.shared
                              or amd.com/gpu. Default: nvidia.com/gpu.'
                          gpuClaimTemplate:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: Get GPUs through Dynamic Resource Allocation (DRA) instead. This names
                              a ResourceClaimTemplate for one GPU, in the job's namespace. Each pod gets gpusPerPod
                              claims from it.
                          replicas:
                            description: 'Learner pods. Default: 1.'
                            maximum: 256
                            minimum: 1
                            type: integer
                            format: int64
                          ranksPerPod:
                            maximum: 64
                            minimum: 1
                            type: integer
                            description: 'Ranks in each learner pod that has no GPU. Default: 1.'
                            format: int64
                          precision:
                            description: 'The floating-point precision of updates. Weights, losses and checkpoints
                              stay fp32. `tf32` changes nothing on a CPU. Default: "fp32".'
                            enum:
                            - fp32
                            - tf32
                            - bf16
                            type: string
                            maxLength: 4
                          compile:
                            description: 'Use torch.compile for updates, and for a simulator that a rank steps itself.
                              On a GPU, updates also use CUDA graphs. Whatever cannot be compiled runs as usual,
                              and an Event says so. It needs a C++ compiler in the image. Default: false.'
                            type: boolean
                          collectiveDeadlineSeconds:
                            description: 'Fail the attempt if ranks wait this long for one another. Default: 600.'
                            maximum: 86400
                            minimum: 1
                            type: integer
                            format: int64
                      driver:
                        description: The pod that coordinates the job, evaluates, stores checkpoints and serves
                          metrics.
                        type: object
                        properties:
                          image:
                            maxLength: 512
                            pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                            type: string
                            description: 'This role''s image. Default: spec.image, or else the chart''s CPU or CUDA
                              trainer image.'
                          resources:
                            description: Overrides the CPU and memory that `kuberl plan` shows.
                            type: object
                            properties:
                              requests:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                              limits:
                                description: Resource amounts, as on a Kubernetes container. Each entry overrides
                                  the planned one.
                                maxProperties: 16
                                type: object
                                additionalProperties:
                                  maxLength: 32
                                  pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                                  x-kubernetes-int-or-string: true
                          sharedMemory:
                            description: The size of /dev/shm, which counts as memory. The default, and the minimum,
                              is what Ray's object store and NCCL need.
                            maxLength: 32
                            pattern: ^([0-9]+\.?[0-9]*|\.[0-9]+)([KMGTPE]i|[mkMGTPE]|[eE][-+]?[0-9]{1,2})?$
                            x-kubernetes-int-or-string: true
                          podTemplate:
                            type: object
                            description: A pod template, merged strategically onto each pod of this role. Its container
                              is named `trainer`.
                            x-kubernetes-preserve-unknown-fields: true
                      stop:
                        description: 'When the job ends, such as {envSteps: 1e6}. The first rule that is met ends
                          it.'
                        type: object
                        x-kubernetes-validations:
                        - message: 'set at least one of: envSteps, updates, seconds, meanReturn, evaluationReturn'
                          rule: '(has(self.envSteps) ? 1 : 0) + (has(self.updates) ? 1 : 0) + (has(self.seconds)
                            ? 1 : 0) + (has(self.meanReturn) ? 1 : 0) + (has(self.evaluationReturn) ? 1 : 0) >=
                            1'
                        - message: requireTarget needs a target, so set meanReturn or evaluationReturn
                          rule: '!has(self.requireTarget) || !self.requireTarget || has(self.meanReturn) || has(self.evaluationReturn)'
                        properties:
                          envSteps:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: 'A budget: stop after the batch that reaches this many environment steps.'
                            format: int64
                          updates:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: 'A budget: stop after this many updates. An update is one minibatch.'
                            format: int64
                          seconds:
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            description: 'A budget: stop after the batch that reaches this much training time, over
                              all attempts. Time spent queued, starting or suspended does not count.'
                            format: int64
                          meanReturn:
                            type: number
                            description: 'A target: stop when the mean training return, over at least 100 episodes,
                              reaches this.'
                          evaluationReturn:
                            type: number
                            description: 'A target: stop when an evaluation''s mean return reaches this. Needs `evaluation`.'
                          requireTarget:
                            description: 'Fail, rather than succeed, when a budget runs out before a target is reached.
                              Default: false.'
                            type: boolean
                      evaluation:
                        description: Evaluate snapshots of the policy during training, and keep the best one.
                        type: object
                        properties:
                          everyEnvSteps:
                            description: 'Environment steps between evaluations. If an evaluation is still running,
                              the next one waits for it. Default: 50000.'
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            format: int64
                          everyUpdates:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: 'Updates between evaluations, in place of everyEnvSteps. Default: 1000
                              for a job that trains only on a dataset and leaves everyEnvSteps as it is.'
                            format: int64
                          episodes:
                            description: 'Episodes in each evaluation. Default: 10.'
                            maximum: 100000
                            minimum: 1
                            type: integer
                            format: int64
                          maxEpisodeSteps:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: 'An evaluation episode that has not ended after this many steps is cut
                              off, and scores its return so far. Default: 10000, or 27000 for an Atari game.'
                            format: int64
                          opponents:
                            maxItems: 8
                            minItems: 1
                            type: array
                            description: 'In a game, the players to evaluate the first trained policy against, for
                              `episodes` games each and in every seat in turn. Default: a random player with selfPlay,
                              and otherwise the job''s own policies.'
                            items:
                              description: Anything that acts without learning.
                              type: object
                              x-kubernetes-validations:
                              - message: 'set exactly one of: random, factory, run'
                                rule: '(has(self.random) ? 1 : 0) + (has(self.factory) ? 1 : 0) + (has(self.run)
                                  ? 1 : 0) == 1'
                              - message: kwargs are for a factory, so set factory or remove them
                                rule: '!has(self.kwargs) || has(self.factory)'
                              properties:
                                random:
                                  description: 'Written as `random: {}`. It chooses uniformly among the allowed
                                    actions.'
                                  type: object
                                  properties: {}
                                factory:
                                  maxLength: 256
                                  pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                                  type: string
                                  description: '`module:callable`, called as (observation_space, action_space, **kwargs).
                                    It returns an object with `act(obs, info)`, and optionally `reset()`, which
                                    is called before each episode.'
                                kwargs:
                                  type: object
                                  description: Keyword arguments for the factory.
                                  x-kubernetes-preserve-unknown-fields: true
                                run:
                                  description: A policy that another run trained. The job keeps a copy, so that
                                    run may be deleted once training has begun.
                                  type: object
                                  x-kubernetes-validations:
                                  - message: endpoint, region and secretName are for S3, so set uri too, or remove
                                      them
                                    rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                                  - message: a run is in one place, so remove claimName or uri
                                    rule: '!has(self.claimName) || !has(self.uri)'
                                  - message: name the run with path or uri, as in its job's status.runDirectory
                                    rule: has(self.path) || has(self.uri)
                                  properties:
                                    claimName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                      description: A PersistentVolumeClaim in the job's namespace. Only the driver
                                        pod mounts it.
                                    uri:
                                      maxLength: 128
                                      pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                                      type: string
                                      description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                                    endpoint:
                                      maxLength: 256
                                      pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                                      type: string
                                      description: The URL of an S3 server other than Amazon's.
                                    region:
                                      maxLength: 63
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                      description: The bucket's region.
                                    secretName:
                                      maxLength: 253
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                      type: string
                                      description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally
                                        AWS_SESSION_TOKEN. Only the driver pod sees it. Default: the driver pod''s
                                        own cloud identity.'
                                    path:
                                      maxLength: 1024
                                      minLength: 1
                                      type: string
                                      description: The run's directory, on claimName or below uri. With neither,
                                        the path is in this job's own `storage`, or is a local directory in a local
                                        run.
                                    checkpoint:
                                      maxLength: 64
                                      pattern: ^(latest|best|((checkpoints|best|milestones)/)?[0-9]+-[0-9]+)$
                                      type: string
                                      description: 'Which checkpoint to load: `latest`, `best`, or a name such as
                                        `1-3`. Default: the best, or else the latest.'
                                    policy:
                                      maxLength: 32
                                      pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                      type: string
                                      description: 'Which of that run''s policies plays. Default: for each agent,
                                        the one that played it there, or else the first.'
                                    explore:
                                      description: 'Sample actions, as in training, instead of taking the best one.
                                        Default: false.'
                                      type: boolean
                          teams:
                            maxItems: 16
                            minItems: 2
                            type: array
                            description: 'The sides of a game against opponents, each as glob patterns of its agents.
                              An opponent plays all but the policy''s side. Default: the sides of selfPlay, or else
                              each policy, or else each agent.'
                            items:
                              maxItems: 64
                              minItems: 1
                              type: array
                              items:
                                maxLength: 128
                                minLength: 1
                                type: string
                          explore:
                            type: boolean
                            description: 'Sample actions, as in training, instead of taking the best one. Games
                              of bluffing need that. Default: false.'
                          environmentKwargs:
                            type: object
                            description: Keyword arguments that replace those of environment.kwargs in evaluations,
                              such as a file of held-out data.
                            x-kubernetes-preserve-unknown-fields: true
                      callbacks:
                        description: Callbacks that run in the driver. Each factory is called as (**kwargs) and
                          returns a callback, which is called with every report. A callback may return attributes
                          to set on the training environments.
                        maxItems: 16
                        type: array
                        items:
                          description: A callable in your own code, and the keyword arguments to call it with.
                          required:
                          - factory
                          type: object
                          properties:
                            factory:
                              description: The callable, written as `module:callable`.
                              maxLength: 256
                              pattern: ^[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*:[A-Za-z_][A-Za-z0-9_]*(\.[A-Za-z_][A-Za-z0-9_]*)*$
                              type: string
                            kwargs:
                              description: Keyword arguments for the callable.
                              type: object
                              x-kubernetes-preserve-unknown-fields: true
                      checkpoint:
                        description: How often checkpoints are stored, and which one the job starts from.
                        type: object
                        properties:
                          everySeconds:
                            description: 'Seconds between checkpoints. One is also stored when the job ends or is
                              told to stop. Default: 60.'
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            format: int64
                          keep:
                            description: 'How many of the newest checkpoints to keep, beside milestones and the
                              best evaluated one. Default: 3.'
                            maximum: 10000
                            minimum: 1
                            type: integer
                            format: int64
                          keepEveryEnvSteps:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: Store a milestone, a checkpoint that is never deleted, each time the environment
                              steps reach a multiple of this.
                            format: int64
                          keepEveryUpdates:
                            maximum: 1000000000000000
                            minimum: 1
                            type: integer
                            description: Store a milestone each time the updates reach a multiple of this.
                            format: int64
                          pauseAfterSeconds:
                            description: 'Pause training, as StorageUnavailable, once storage has failed for this
                              long. Default: 300.'
                            maximum: 1000000000
                            minimum: 1
                            type: integer
                            format: int64
                          resumeFrom:
                            description: Start from another run's checkpoint. The algorithm, model and spaces must
                              match that run's.
                            type: object
                            x-kubernetes-validations:
                            - message: endpoint, region and secretName are for S3, so set uri too, or remove them
                              rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                            - message: a run is in one place, so remove claimName or uri
                              rule: '!has(self.claimName) || !has(self.uri)'
                            - message: name the run with path or uri, as in its job's status.runDirectory
                              rule: has(self.path) || has(self.uri)
                            properties:
                              claimName:
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                                description: A PersistentVolumeClaim in the job's namespace. Only the driver pod
                                  mounts it.
                              uri:
                                maxLength: 128
                                pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                                type: string
                                description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                              endpoint:
                                maxLength: 256
                                pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                                type: string
                                description: The URL of an S3 server other than Amazon's.
                              region:
                                maxLength: 63
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                                type: string
                                description: The bucket's region.
                              secretName:
                                maxLength: 253
                                pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                                type: string
                                description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally
                                  AWS_SESSION_TOKEN. Only the driver pod sees it. Default: the driver pod''s own
                                  cloud identity.'
                              path:
                                maxLength: 1024
                                minLength: 1
                                type: string
                                description: The run's directory, on claimName or below uri. With neither, the path
                                  is in this job's own `storage`, or is a local directory in a local run.
                              checkpoint:
                                description: 'Which checkpoint to load: `latest`, `best`, or a name such as `1-3`
                                  or `milestones/2-1`. Default: "latest".'
                                maxLength: 64
                                pattern: ^(latest|best|((checkpoints|best|milestones)/)?[0-9]+-[0-9]+)$
                                type: string
                              weightsOnly:
                                description: 'Take only the policy and its normalisers. Counters, optimisers and
                                  everything else start afresh. The policy may come from another algorithm that
                                  has the same network, such as bc. Default: false.'
                                type: boolean
                      storage:
                        description: 'Where a cluster keeps the run. Default: a new claim of the default StorageClass,
                          which outlives the job.'
                        type: object
                        x-kubernetes-validations:
                        - message: endpoint, region and secretName are for S3, so set uri too, or remove them
                          rule: has(self.uri) || !has(self.endpoint) && !has(self.region) && !has(self.secretName)
                        - message: 'set exactly one of claimName, uri and ephemeral: true'
                          rule: '(has(self.claimName) ? 1 : 0) + (has(self.uri) ? 1 : 0) + (has(self.ephemeral)
                            && self.ephemeral ? 1 : 0) == 1'
                        properties:
                          claimName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: A PersistentVolumeClaim in the job's namespace. Only the driver pod mounts
                              it.
                          uri:
                            maxLength: 128
                            pattern: ^s3://[a-z0-9][-a-z0-9.]{1,61}[a-z0-9](/[-A-Za-z0-9_=+@][-A-Za-z0-9_=+@.]*)*/?$
                            type: string
                            description: An S3 location, as `s3://bucket/prefix`. The bucket must exist.
                          endpoint:
                            maxLength: 256
                            pattern: ^https?://([-A-Za-z0-9.]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?/?$
                            type: string
                            description: The URL of an S3 server other than Amazon's.
                          region:
                            maxLength: 63
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                            type: string
                            description: The bucket's region.
                          secretName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: 'A Secret with AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and optionally
                              AWS_SESSION_TOKEN. Only the driver pod sees it. Default: the driver pod''s own cloud
                              identity.'
                          ephemeral:
                            description: 'Keep the run only inside the driver pod. It is lost when the job ends
                              or restarts. Default: false.'
                            type: boolean
                      code:
                        description: Your own modules and the packages that they need, on a cluster. A local run
                          imports the modules beside the job file instead.
                        type: object
                        x-kubernetes-validations:
                        - message: 'set at least one of: configMap, pip'
                          rule: '(has(self.configMap) ? 1 : 0) + (has(self.pip) ? 1 : 0) >= 1'
                        - message: pipSecretName names the index for pip, so set pip or remove it
                          rule: '!has(self.pipSecretName) || has(self.pip)'
                        properties:
                          configMap:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: A ConfigMap of Python modules to put on every pod's import path, as it
                              was when the job started.
                          pip:
                            maxItems: 256
                            minItems: 1
                            type: array
                            description: Packages to install in every pod, such as [minigrid==3.2.0]. Their versions
                              are chosen once, at the first attempt. They cannot replace what the image has. A local
                              run only checks that they are installed.
                            items:
                              maxLength: 256
                              pattern: ^[A-Za-z0-9]([-A-Za-z0-9._]*[A-Za-z0-9])?( *\[[-A-Za-z0-9._, ]+\])?( *(===?|[!~<>]=|[<>])
                                *[0-9][-A-Za-z0-9.*+!_]*( *, *(===?|[!~<>]=|[<>]) *[0-9][-A-Za-z0-9.*+!_]*)*)?(
                                *;[-A-Za-z0-9_.<>=!~'"() ]+)?$
                              type: string
                          pipSecretName:
                            maxLength: 253
                            pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                            type: string
                            description: 'A Secret whose key indexUrl is the package index, with any credentials,
                              and whose optional key ca.crt is its certificate authority. Default: the chart''s
                              jobDefaults.pip.'
                      seed:
                        description: 'Seeds the weights, the exploration and every environment. Default: 0.'
                        maximum: 4294967295
                        minimum: 0
                        type: integer
                        format: int64
                      image:
                        maxLength: 512
                        pattern: ^[A-Za-z0-9][A-Za-z0-9_./:@-]*$
                        type: string
                        description: 'The trainer image for every role. Default: the chart''s CPU image, or its
                          CUDA image for pods with GPUs.'
                      queue:
                        maxLength: 63
                        pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                        type: string
                        description: 'The Kueue LocalQueue or Volcano queue to wait in. Default: the job''s label
                          kueue.x-k8s.io/queue-name, or else the chart''s jobDefaults.queue.'
                      suspend:
                        description: 'Store a checkpoint and free every pod. Set it back to false to resume. Default:
                          false.'
                        type: boolean
                      backoffLimit:
                        description: 'How many times a crashed job is retried from its newest checkpoint. Evictions
                          and edits do not count. Default: 3.'
                        maximum: 1000
                        minimum: 0
                        type: integer
                        format: int64
                      startDeadlineSeconds:
                        description: 'Fail if an attempt has not begun training after this long, not counting time
                          in a queue. Compiling, and copying out a checkpoint, may each take this long too. Default:
                          1800.'
                        maximum: 1000000000
                        minimum: 1
                        type: integer
                        format: int64
                      placementDeadlineSeconds:
                        description: 'If the job has held a GPU for this long (or any node, if it uses no GPU) while
                          the driver or a learner is not scheduled, free all its pods and try again. It waits at
                          least 15 minutes for a node that an autoscaler is adding. Default: 120.'
                        maximum: 1000000000
                        minimum: 1
                        type: integer
                        format: int64
                      progressDeadlineSeconds:
                        description: 'Fail the attempt if a rank takes this long over one step or update, or if
                          the job makes no progress for this long. Default: 1800.'
                        maximum: 1000000000
                        minimum: 5
                        type: integer
                        format: int64
                      activeDeadlineSeconds:
                        maximum: 1000000000
                        minimum: 1
                        type: integer
                        description: Fail if the job has been active for this long, not counting time in a queue.
                          Suspending resets the clock.
                        format: int64
                      ttlSecondsAfterFinished:
                        maximum: 1000000000
                        minimum: 0
                        type: integer
                        description: Delete the job this long after it ends. Its stored run stays.
                        format: int64
              objective:
                description: 'What makes one trial better than another. Default: a higher evaluationReturn. Immutable.'
                type: object
                properties:
                  metric:
                    description: 'The key of the curve that scores a trial, such as evaluationReturn or meanReturn.
                      Its last value counts. Immutable. Default: "evaluationReturn".'
                    maxLength: 160
                    minLength: 1
                    type: string
                  goal:
                    description: 'Whether a higher or a lower score is better. Immutable. Default: "maximize".'
                    enum:
                    - maximize
                    - minimize
                    type: string
                    maxLength: 8
              parameters:
                description: 'The fields to vary, such as [{path: algorithm.ppo.epochs, choices: [4, 8]}]. Immutable.'
                maxItems: 16
                minItems: 1
                type: array
                items:
                  description: A field of the job, and the values to try for it.
                  required:
                  - path
                  type: object
                  x-kubernetes-validations:
                  - message: 'set exactly one of: uniform, logUniform, integer, choices'
                    rule: '(has(self.uniform) ? 1 : 0) + (has(self.logUniform) ? 1 : 0) + (has(self.integer) ? 1
                      : 0) <= 1'
                  properties:
                    path:
                      description: The field's path below the job's spec, as for --set, such as algorithm.ppo.learningRate.
                      maxLength: 256
                      minLength: 1
                      type: string
                    uniform:
                      description: Any number between two bounds.
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must be below max
                        rule: self.min < self.max
                      properties:
                        min:
                          description: The lowest value.
                          maximum: 1000000000000000.0
                          minimum: -1000000000000000.0
                          type: number
                        max:
                          description: The highest value.
                          maximum: 1000000000000000.0
                          minimum: -1000000000000000.0
                          type: number
                    logUniform:
                      description: Any number between two bounds above 0, on a logarithmic scale. It suits a learning
                        rate.
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must be below max
                        rule: self.min < self.max
                      properties:
                        min:
                          description: The lowest value.
                          maximum: 1000000000000000.0
                          type: number
                          minimum: 0
                          exclusiveMinimum: true
                        max:
                          description: The highest value.
                          maximum: 1000000000000000.0
                          minimum: -1000000000000000.0
                          type: number
                    integer:
                      description: Any whole number between two bounds, which are included.
                      required:
                      - min
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min must be below max
                        rule: self.min < self.max
                      properties:
                        min:
                          description: The lowest value.
                          maximum: 1000000000000000
                          minimum: -1000000000000000
                          type: integer
                          format: int64
                        max:
                          description: The highest value.
                          maximum: 1000000000000000
                          minimum: -1000000000000000
                          type: integer
                          format: int64
                    choices:
                      maxItems: 100
                      minItems: 1
                      type: array
                      description: One of these values. Each may be a number, a text, a list or a mapping.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
                    initial:
                      maxItems: 64
                      minItems: 1
                      type: array
                      description: The values for the first trials, in order, such as those that you use now. A
                        grid does not take them.
                      items:
                        x-kubernetes-preserve-unknown-fields: true
                        nullable: true
              search:
                description: 'How trials are chosen. Default: TPE. Immutable.'
                type: object
                x-kubernetes-validations:
                - message: 'set exactly one of: grid, random, tpe, pbt'
                  rule: '(has(self.grid) ? 1 : 0) + (has(self.random) ? 1 : 0) + (has(self.tpe) ? 1 : 0) + (has(self.pbt)
                    ? 1 : 0) == 1'
                properties:
                  grid:
                    description: 'Written as `grid: {}`. It tries every combination, so each parameter must have
                      `choices` or `integer`. Immutable.'
                    type: object
                    properties: {}
                  random:
                    description: 'Written as `random: {}`. It draws each trial independently. Immutable.'
                    type: object
                    properties: {}
                  tpe:
                    description: 'Written as `tpe: {}`. It draws more trials near those that scored well. Immutable.'
                    type: object
                    properties:
                      startupTrials:
                        description: 'Trials are drawn at random until this many have ended. Immutable. Default:
                          10.'
                        maximum: 1000
                        minimum: 1
                        type: integer
                        format: int64
                  pbt:
                    description: 'Population-based training: now and then, weak members take a strong one''s weights
                      and mutated parameters. Immutable.'
                    required:
                    - population
                    - everyEnvSteps
                    type: object
                    properties:
                      population:
                        description: How many members train. Each is one trial, with a seed of its own. Immutable.
                        maximum: 64
                        minimum: 2
                        type: integer
                        format: int64
                      everyEnvSteps:
                        description: Environment steps between exchanges. At each, the members wait for one another
                          and are ranked. Immutable.
                        maximum: 1000000000000000
                        minimum: 1
                        type: integer
                        format: int64
                      replacedShare:
                        description: 'The share of the members, from the bottom and rounded up, that each adopt
                          one of as many from the top. Immutable. Default: 0.25.'
                        maximum: 0.5
                        minimum: 0
                        type: number
                      resampleChance:
                        description: 'The chance that an adopted parameter is drawn afresh. Otherwise it is moved
                          a little, within its range. Immutable. Default: 0.25.'
                        maximum: 1
                        minimum: 0
                        type: number
              trials:
                maximum: 1000
                minimum: 1
                type: integer
                description: 'How many settings to try. Default: the whole grid, or the population, or else 20.
                  Immutable.'
                format: int64
              parallelism:
                description: 'The most jobs that run at once. If it is lowered, the newest are suspended until there
                  is room again. An edit applies to the running experiment. Default: 2.'
                maximum: 1000
                minimum: 0
                type: integer
                format: int64
                default: 2
              seeds:
                description: 'Jobs for each trial, with seeds that count up from the template''s. The trial''s score
                  is their mean. Immutable. Default: 1.'
                maximum: 20
                minimum: 1
                type: integer
                format: int64
              pruning:
                description: Stop the trials that are behind the others at equal step counts, by successive halving.
                  Immutable.
                required:
                - minEnvSteps
                type: object
                properties:
                  minEnvSteps:
                    description: The step count at which trials are first compared. Immutable.
                    maximum: 1000000000000000
                    minimum: 1
                    type: integer
                    format: int64
                  reductionFactor:
                    description: 'One trial in this many goes on after each comparison, and the next is at this
                      many times the steps. Immutable. Default: 3.'
                    maximum: 100
                    minimum: 2
                    type: integer
                    format: int64
              confirm:
                description: Run the best trials again on fresh seeds, since a search favours trials that were lucky.
                  Immutable.
                type: object
                properties:
                  top:
                    description: 'How many of the best trials run again. Immutable. Default: 3.'
                    maximum: 10
                    minimum: 1
                    type: integer
                    format: int64
                  seeds:
                    description: 'How many fresh seeds each of them runs on. Only these runs decide the winner.
                      Immutable. Default: 3.'
                    maximum: 20
                    minimum: 2
                    type: integer
                    format: int64
              seed:
                description: 'Seeds the search itself. Immutable. Default: 0.'
                maximum: 4294967295
                minimum: 0
                type: integer
                format: int64
              maxFailedTrials:
                maximum: 1000
                minimum: 0
                type: integer
                description: 'The experiment fails once more trials than this have failed. Default: half of the
                  trials. An edit applies to the running experiment.'
                format: int64
              suspend:
                description: 'Suspend every job. Set it back to false to resume. An edit applies to the running
                  experiment. Default: false.'
                type: boolean
              ttlSecondsAfterFinished:
                maximum: 1000000000
                minimum: 0
                type: integer
                description: Delete the experiment and its jobs this long after it ends. Their stored runs stay.
                  An edit applies to the running experiment.
                format: int64
            x-kubernetes-validations:
            - rule: 'has(self.template) ? has(oldSelf.template) && self.template == oldSelf.template : !(has(oldSelf.template))'
              fieldPath: .template
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.objective) ? has(oldSelf.objective) && self.objective == oldSelf.objective : !(has(oldSelf.objective))'
              fieldPath: .objective
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.parameters) ? has(oldSelf.parameters) && self.parameters == oldSelf.parameters : !(has(oldSelf.parameters))'
              fieldPath: .parameters
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.search) ? has(oldSelf.search) && self.search == oldSelf.search : !(has(oldSelf.search))'
              fieldPath: .search
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.trials) ? has(oldSelf.trials) && self.trials == oldSelf.trials : !(has(oldSelf.trials))'
              fieldPath: .trials
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.seeds) ? has(oldSelf.seeds) && self.seeds == oldSelf.seeds : !(has(oldSelf.seeds))'
              fieldPath: .seeds
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.pruning) ? has(oldSelf.pruning) && self.pruning == oldSelf.pruning : !(has(oldSelf.pruning))'
              fieldPath: .pruning
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.confirm) ? has(oldSelf.confirm) && self.confirm == oldSelf.confirm : !(has(oldSelf.confirm))'
              fieldPath: .confirm
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
            - rule: 'has(self.seed) ? has(oldSelf.seed) && self.seed == oldSelf.seed : !(has(oldSelf.seed))'
              fieldPath: .seed
              reason: FieldValueForbidden
              message: is immutable. Create a new experiment to change it
          status:
            description: What the experiment has tried, and what it has found.
            type: object
            properties:
              phase:
                description: The experiment's phase. Succeeded and Failed are final.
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
                description: Why it is in that phase, in a sentence.
                maxLength: 1024
                type: string
              conditions:
                description: Standard conditions, for `kubectl wait --for=condition=TYPE`.
                maxItems: 16
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
                items:
                  description: A standard Kubernetes condition.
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
                      description: Whether the condition holds.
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
                      description: The generation of the job that the condition describes.
                      minimum: 0
                      type: integer
                      format: int64
                    lastTransitionTime:
                      description: When `status` last changed.
                      format: date-time
                      type: string
                      maxLength: 64
              observedGeneration:
                description: The newest generation that the operator has acted on.
                minimum: 0
                type: integer
                format: int64
              immutableDigest:
                maxLength: 253
                type: string
                description: A digest of the immutable fields, as the operator first saw them.
              envSteps:
                description: Environment steps over all jobs.
                minimum: 0
                type: integer
                format: int64
              trials:
                description: How many trials are in each state.
                type: object
                properties:
                  running:
                    description: Trials that have begun and not ended.
                    minimum: 0
                    type: integer
                    format: int64
                  succeeded:
                    description: Trials whose jobs all succeeded.
                    minimum: 0
                    type: integer
                    format: int64
                  pruned:
                    description: Trials that pruning stopped.
                    minimum: 0
                    type: integer
                    format: int64
                  failed:
                    description: Trials with a job that failed, or with settings that the plan refuses.
                    minimum: 0
                    type: integer
                    format: int64
              activeJobs:
                description: Jobs that count against `parallelism`.
                minimum: 0
                type: integer
                format: int64
              best:
                description: The best trial that has succeeded.
                required:
                - trial
                - number
                - parameters
                - value
                type: object
                properties:
                  trial:
                    description: The name of its job, or of the highest-scoring of its jobs.
                    maxLength: 253
                    type: string
                  number:
                    description: Its number in `history`.
                    minimum: 0
                    type: integer
                    format: int64
                  parameters:
                    description: Its value for each parameter's path.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  value:
                    description: Its mean score. Once it is confirmed, only the fresh seeds count.
                    type: number
                  interval:
                    maxItems: 2
                    type: array
                    description: The 95% confidence interval of that mean, if it is over several seeds.
                    items:
                      type: number
                  confirmed:
                    description: Whether the score is from `confirm`.
                    type: boolean
                  runDirectory:
                    maxLength: 253
                    type: string
                    description: That job's status.runDirectory.
              history:
                description: Every trial so far.
                maxItems: 1000
                type: array
                items:
                  description: One setting of the parameters, and the jobs that ran it.
                  required:
                  - number
                  - point
                  - jobs
                  type: object
                  properties:
                    number:
                      description: The trial's number, counted from 1.
                      minimum: 0
                      type: integer
                      format: int64
                    point:
                      description: Each parameter's value, in the order of spec.parameters. For `choices` it is
                        the index of the value.
                      maxItems: 16
                      type: array
                      items:
                        type: number
                    jobs:
                      description: A job for each seed.
                      maxItems: 20
                      type: array
                      items:
                        description: The record of one job. It outlasts the job.
                        required:
                        - name
                        - seed
                        type: object
                        properties:
                          name:
                            description: The RLTrainingJob's name.
                            maxLength: 253
                            type: string
                          seed:
                            description: The job's seed.
                            minimum: 0
                            type: integer
                            format: int64
                          state:
                            description: Waiting until the job is created. Stopping and Stopped mean that the experiment
                              has suspended it.
                            enum:
                            - Waiting
                            - Running
                            - Stopping
                            - Stopped
                            - Succeeded
                            - Failed
                            type: string
                            maxLength: 9
                          revision:
                            description: How often the experiment has changed what it wants of the job.
                            minimum: 0
                            type: integer
                            format: int64
                          uid:
                            maxLength: 253
                            type: string
                            description: The job's UID, once it has been seen. From then on, a missing job was deleted.
                          envSteps:
                            description: Environment steps that the job has trained on.
                            minimum: 0
                            type: integer
                            format: int64
                          scores:
                            description: Its newest scores at the step counts at which trials are compared.
                            maxItems: 100
                            type: array
                            items:
                              description: The value of a trial's metric at one step count.
                              required:
                              - envSteps
                              type: object
                              properties:
                                envSteps:
                                  description: The step count that was asked for. The job is scored at the end of
                                    the batch that reaches it.
                                  maximum: 1000000000000000
                                  minimum: 0
                                  type: integer
                                  format: int64
                                value:
                                  type: number
                                  description: The metric's latest value then. It is absent if the job had not reported
                                    that metric yet.
                          value:
                            type: number
                            description: Its latest score, which is final once it has succeeded.
                          runDirectory:
                            maxLength: 253
                            type: string
                            description: The job's status.runDirectory.
                          message:
                            maxLength: 200
                            type: string
                            description: Why it failed.
                          endTime:
                            format: date-time
                            type: string
                            description: When it last stopped or ended.
                            maxLength: 64
                    rungsPassed:
                      description: How many of pruning's comparisons it has passed.
                      minimum: 0
                      type: integer
                      format: int64
                    pruned:
                      description: Whether it was stopped at the next one.
                      type: boolean
                    confirmations:
                      description: If it is a finalist, its jobs on fresh seeds.
                      maxItems: 20
                      type: array
                      items:
                        description: The record of one job. It outlasts the job.
                        required:
                        - name
                        - seed
                        type: object
                        properties:
                          name:
                            description: The RLTrainingJob's name.
                            maxLength: 253
                            type: string
                          seed:
                            description: The job's seed.
                            minimum: 0
                            type: integer
                            format: int64
                          state:
                            description: Waiting until the job is created. Stopping and Stopped mean that the experiment
                              has suspended it.
                            enum:
                            - Waiting
                            - Running
                            - Stopping
                            - Stopped
                            - Succeeded
                            - Failed
                            type: string
                            maxLength: 9
                          revision:
                            description: How often the experiment has changed what it wants of the job.
                            minimum: 0
                            type: integer
                            format: int64
                          uid:
                            maxLength: 253
                            type: string
                            description: The job's UID, once it has been seen. From then on, a missing job was deleted.
                          envSteps:
                            description: Environment steps that the job has trained on.
                            minimum: 0
                            type: integer
                            format: int64
                          scores:
                            description: Its newest scores at the step counts at which trials are compared.
                            maxItems: 100
                            type: array
                            items:
                              description: The value of a trial's metric at one step count.
                              required:
                              - envSteps
                              type: object
                              properties:
                                envSteps:
                                  description: The step count that was asked for. The job is scored at the end of
                                    the batch that reaches it.
                                  maximum: 1000000000000000
                                  minimum: 0
                                  type: integer
                                  format: int64
                                value:
                                  type: number
                                  description: The metric's latest value then. It is absent if the job had not reported
                                    that metric yet.
                          value:
                            type: number
                            description: Its latest score, which is final once it has succeeded.
                          runDirectory:
                            maxLength: 253
                            type: string
                            description: The job's status.runDirectory.
                          message:
                            maxLength: 200
                            type: string
                            description: Why it failed.
                          endTime:
                            format: date-time
                            type: string
                            description: When it last stopped or ended.
                            maxLength: 64
              lastExchangeEnvSteps:
                description: In population-based training, the step count at which the members were last ranked.
                minimum: 0
                type: integer
                format: int64
              lineage:
                description: In population-based training, each time that a member took another's weights.
                maxItems: 1000
                type: array
                items:
                  description: One member of a population taking another's weights.
                  required:
                  - envSteps
                  - trial
                  - source
                  - point
                  type: object
                  properties:
                    envSteps:
                      description: The step count at which it happened.
                      minimum: 0
                      type: integer
                      format: int64
                    trial:
                      description: The member that took the weights.
                      minimum: 0
                      type: integer
                      format: int64
                    source:
                      description: The member that it took them from.
                      minimum: 0
                      type: integer
                      format: int64
                    point:
                      description: The mutated parameters that it went on with.
                      maxItems: 16
                      type: array
                      items:
                        type: number
              fatalError:
                maxLength: 1024
                type: string
                description: A job's error that every other job would have too.
              completionTime:
                format: date-time
                type: string
                description: When the experiment succeeded or failed.
                maxLength: 64
            default:
              observedGeneration: 0
