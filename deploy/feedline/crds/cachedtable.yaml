apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: cachedtables.feedline.io
spec:
  group: feedline.io
  scope: Namespaced
  names: {kind: CachedTable, singular: cachedtable, plural: cachedtables}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Progress, type: string, jsonPath: .status.progress}
        - {name: Rows, type: integer, jsonPath: .status.rows}
        - {name: Flight, type: string, jsonPath: .status.flight}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          description: A table of Parquet, Arrow, JSON Lines or Iceberg, decoded once on the nodes' disks and served over Arrow Flight.
          required: [spec]
          x-kubernetes-validations:
            - {rule: size(self.metadata.name) <= 200, message: a table's name has up to 200 characters}
          properties:
            spec:
              type: object
              required: [source]
              x-kubernetes-validations:
                - rule: has(self.catalog) != self.source.contains('://')
                  message: source is an address such as s3://BUCKET/TABLE, or with a catalog NAMESPACE.TABLE
              properties:
                source: {type: string, minLength: 1, maxLength: 2048}
                columns: {type: array, minItems: 1, items: {type: string, minLength: 1}}
                filter: {type: string, maxLength: 65536}
                snapshot: {type: string, pattern: "^-?[0-9]+$", description: An Iceberg snapshot's ID.}
                catalog:
                  type: object
                  required: [url]
                  properties:
                    url: {type: string, pattern: "^https?://"}
                    warehouse: {type: string}
                secretName: {type: string, description: With the source's credentials.}
            status:
              type: object
              properties:
                observedGeneration: {type: integer}
                phase: {type: string, enum: [Loading, Ready, Failed]}
                progress: {type: string}
                rows: {type: integer}
                bytes: {type: integer}
                version: {type: string}
                table: {type: string, description: Its name in a Flight descriptor.}
                flight: {type: string}
                secretName: {type: string, description: With the variables that a job needs to read it.}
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
