apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: warmpools.feedline.io
spec:
  group: feedline.io
  scope: Namespaced
  names: {kind: WarmPool, singular: warmpool, plural: warmpools}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Min, type: integer, jsonPath: .spec.min}
        - {name: Max, type: integer, jsonPath: .spec.max}
        - {name: Used, type: integer, jsonPath: .status.used}
        - {name: Warm, type: integer, jsonPath: .status.warm}
        - {name: Queued, type: integer, jsonPath: .status.queued}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: Slots that are held for jobs, on nodes that have their images and data.
          required: [spec]
          x-kubernetes-validations:
            - rule: self.metadata.name.matches('^[a-z0-9-]{1,40}$')
              message: a pool's name has up to 40 letters, digits and hyphens
          properties:
            spec:
              type: object
              required: [min, max]
              x-kubernetes-validations:
                - {rule: self.min <= self.max, message: min is above max}
              properties:
                min: {type: integer, minimum: 0, maximum: 5000, description: Slots that are held even while idle.}
                max: {type: integer, minimum: 1, maximum: 5000, description: The most slots at once.}
                resources:
                  type: object
                  description: What one slot has, such as cpu, memory and nvidia.com/gpu.
                  default: {cpu: "1"}
                  minProperties: 1
                  maxProperties: 16
                  additionalProperties:
                    x-kubernetes-int-or-string: true
                    minimum: 0
                    pattern: ^[0-9]+(\.[0-9]+)?([mkMGTP]|[KMGTP]i)?$
                nodeSelector: {type: object, additionalProperties: {type: string}}
                tolerations:
                  type: array
                  items:
                    type: object
                    properties:
                      key: {type: string}
                      operator: {type: string, enum: [Exists, Equal]}
                      value: {type: string}
                      effect: {type: string, enum: [NoSchedule, PreferNoSchedule, NoExecute]}
                      tolerationSeconds: {type: integer}
                serviceAccountName: {type: string}
                runtimeClassName: {type: string}
                queueName: {type: string, description: The LocalQueue of Kueue whose quota its slots and jobs use.}
                imagePullSecrets:
                  type: array
                  items: {type: object, required: [name], properties: {name: {type: string}}}
                images:
                  type: array
                  description: Kept on each slot's node.
                  maxItems: 32
                  items: {type: string, pattern: ^\S+$}
                sources:
                  type: array
                  description: Kept on each slot's node, and mounted in each job. A sealed volume is volume://NAME.
                  maxItems: 32
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [mountPath]
                  items:
                    type: object
                    required: [source, mountPath]
                    properties:
                      source: {type: string, pattern: "^\\s*[A-Za-z0-9]+://"}
                      mountPath: {type: string, pattern: "^/[^:]+$"}
                      secretName: {type: string}
                      attributes: {type: object, additionalProperties: {type: string}}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                used: {type: integer, description: Slots that jobs have.}
                idle: {type: integer, description: Slots that are held on a node.}
                warm: {type: integer, description: Idle slots whose images and sources have arrived.}
                queued: {type: integer, description: Jobs that wait.}
                warmNodes: {type: array, items: {type: string}, description: New slots prefer these.}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string}
