# openapi.rs adds what the code defines: the version, the options, the media types and the default of keep_keys.
openapi: 3.1.0
info:
  title: weirgate
  description: >-
    Push rows into tables, all or nothing, and once for each key. Arrow Flight and gRPC are on the same port.
security: [{bearer: []}, {basic: []}, {}]
paths:
  /v1/tables:
    get:
      operationId: listTables
      summary: List the tables that the token may read
      parameters: [{$ref: "#/components/parameters/store"}]
      responses:
        "200":
          description: The tables.
          content:
            application/json:
              schema:
                type: object
                required: [store, tables]
                properties:
                  store: {type: string}
                  tables: {type: array, items: {type: object, required: [name], properties: {name: {type: string}}}}
        "400": &usage {$ref: "#/components/responses/Usage"}
        "401": &unauthorized {$ref: "#/components/responses/Unauthorized"}
        "403": &denied {$ref: "#/components/responses/Denied"}
        "404": &missing {$ref: "#/components/responses/NotFound"}
        "429": &busy {$ref: "#/components/responses/Busy"}
        "503": &unavailable {$ref: "#/components/responses/Unavailable"}
  /v1/tables/{table}:
    parameters:
      - {name: table, in: path, required: true, description: "The table, or schema.table.", schema: {type: string, minLength: 1}, example: events}
      - $ref: "#/components/parameters/store"
    get:
      operationId: describeTable
      summary: Give a table's columns and keys
      responses:
        "200":
          description: The table.
          content: {application/json: {schema: {$ref: "#/components/schemas/Table"}}}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "404": *missing
        "422": &refused {$ref: "#/components/responses/Refused"}
        "429": *busy
        "503": *unavailable
    post:
      operationId: push
      summary: Store the body's rows
      description: >-
        The answer 200 follows the durable commit. After a 503 of the kind COMMIT_UNKNOWN, and after no answer at all,
        send the request again with the same key. Any other answer means that no row was stored in the table, unless
        transaction_rows or commit_each_table asked for several commits.
      parameters:
        - name: Idempotency-Key
          in: header
          description: >-
            A push with this key into this table happens once. It may be bare or in double quotes. A repeat gets the first
            report with the status already_committed, and the same key with another body gets 422. The server keeps a key
            for at least KEEP_KEYS, unless the parameter keep_keys says otherwise.
          schema: {type: string, minLength: 1, maxLength: 512}
          example: batch-17
        - name: Content-Encoding
          in: header
          schema: {type: string, enum: [identity, gzip, deflate, zstd]}
      requestBody:
        required: true
        description: The rows, in the format that the Content-Type or the parameter format names.
        content:
          application/json:
            schema: {anyOf: [{type: object}, {type: array, items: {type: object}}]}
            example: [{device: 7, reading: 21.5}]
      responses:
        "200":
          description: The rows are committed, now or by an earlier push with this key.
          content: {application/json: {schema: {$ref: "#/components/schemas/Report"}}}
          links: {job: {operationId: getJob, parameters: {id: "$response.body#/job"}}}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "404": *missing
        "409":
          description: The table exists and the mode forbids that, or the job was cancelled.
          content: &problem {application/problem+json: {schema: {$ref: "#/components/schemas/Problem"}}}
        "413": {description: "The body is past a limit, as it is sent or once it is inflated.", content: *problem}
        "415": {description: The Content-Type or the Content-Encoding is unknown., content: *problem}
        "422": *refused
        "429": *busy
        "503": *unavailable
        "507": {description: The server has no disk space for the body., content: *problem}
  /v1/jobs:
    get:
      operationId: listJobs
      summary: List jobs, the newest first, without their bad rows
      parameters:
        - {name: store, in: query, description: Only this store's jobs., schema: {type: string}}
        - {name: table, in: query, description: "Only jobs that name this table, or wrote it.", schema: {type: string}}
        - {name: status, in: query, description: Only jobs in this state., schema: {$ref: "#/components/schemas/JobStatus"}}
        - {name: page_size, in: query, description: "50 by default, and no more than 1,000 are given.", schema: {type: integer, minimum: 0, maximum: 4294967295}}
        - {name: page_token, in: query, description: The last answer's next_page_token., schema: {type: string}}
      responses:
        "200":
          description: One page of jobs.
          content:
            application/json:
              schema:
                type: object
                required: [jobs, next_page_token]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
                  next_page_token: {type: [string, "null"]}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "429": *busy
        "503": *unavailable
  /v1/jobs/{id}:
    get:
      operationId: getJob
      summary: Give a job's state and report
      parameters:
        - {name: id, in: path, required: true, description: "The job's id, or a start of it that no other has.", schema: {type: string, minLength: 1}}
      responses:
        "200":
          description: The job.
          content: {application/json: {schema: {$ref: "#/components/schemas/Job"}}}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "404": *missing
        "429": *busy
        "503": *unavailable
  /v1/consumers:
    get:
      operationId: listConsumers
      summary: List the Kafka consumers, once for each replica
      responses:
        "200":
          description: The consumers.
          content:
            application/json:
              schema:
                type: object
                required: [consumers]
                properties: {consumers: {type: array, items: {$ref: "#/components/schemas/Consumer"}}}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "429": *busy
  /v1/consumers/{name}/resume:
    post:
      operationId: resumeConsumer
      summary: Start a stopped consumer again, on every replica
      description: With both parameters, the bad message at that place becomes a dead letter.
      parameters:
        - {name: name, in: path, required: true, schema: {type: string, minLength: 1}}
        - {name: skip_partition, in: query, schema: {type: integer, format: int32}}
        - {name: skip_offset, in: query, schema: {type: integer, format: int64}}
      responses:
        "200":
          description: The order is given. Other replicas follow it within seconds.
          content: {application/json: {schema: {type: object, required: [consumer], properties: {consumer: {type: string}}}}}
        "400": *usage
        "401": *unauthorized
        "403": *denied
        "404": *missing
        "429": *busy
        "503": *unavailable
components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: "The token is the password, with any user."}
  parameters:
    store: {name: store, in: query, description: One of the server's stores., schema: {type: string, default: default}, example: default}
  responses:
    Usage: {description: "The parameters are wrong, or the body cannot be read as its format.", content: *problem}
    Unauthorized: {description: The token is missing or wrong., content: *problem}
    Denied: {description: "The token may not do this, or the request comes from another site's page.", content: *problem}
    NotFound: {description: "There is no such store, table, job or consumer.", content: *problem}
    Refused: {description: "A row or the columns do not fit the table, or the key was used with another body.", content: *problem}
    Busy:
      description: The token is past its limits, or too much work is waiting.
      headers: &retry {Retry-After: {description: Seconds., required: true, schema: {type: integer}}}
      content: *problem
    Unavailable: {description: "The store or the ledger cannot be reached, or the replica is stopping.", headers: *retry, content: *problem}
  schemas:
    Problem:
      description: It has the fields of a bad row too, if one row is at fault.
      type: object
      required: [title, status, detail, retryable]
      properties:
        title: {type: string}
        status: {type: integer}
        detail: {type: string, description: "Where, what, and what to do."}
        kind: {type: string, examples: [BAD_ROW, KEY_CONFLICT, COMMIT_UNKNOWN]}
        retryable: {type: boolean, description: Whether the same request may succeed later.}
        source: {type: string}
        line: {type: integer}
        table: {type: string}
        column: &text {type: [string, "null"]}
        value: *text
        reason: {type: string}
        raw: {type: string}
    BadRow:
      type: object
      required: [source, line, table, reason]
      properties: {source: {type: string}, line: {type: integer}, table: {type: string}, column: *text, value: *text, reason: {type: string}, raw: {type: string}}
    Report:
      type: object
      required: [job, status, notices, tables]
      properties:
        job: {type: string}
        status: {type: string, enum: [committed, already_committed, skipped, planned, failed]}
        error: *text
        notices: {type: array, items: {type: string}}
        bad_rows: {type: array, items: {$ref: "#/components/schemas/BadRow"}}
        tables:
          type: array
          items:
            type: object
            required: [name, rows, rejected, filtered, duplicates, columns]
            properties:
              name: {type: string}
              rows: {type: integer}
              rejected: {type: integer}
              filtered: {type: integer}
              duplicates: {type: integer}
              columns: {type: array, items: {$ref: "#/components/schemas/Column"}}
    Column:
      type: object
      required: [name, type]
      properties: {name: {type: string}, type: {type: string}, stored_as: {type: string}, required: {type: boolean}}
    Table:
      type: object
      required: [name, view]
      properties:
        name: {type: string}
        view: {type: boolean}
        columns: {type: array, items: {$ref: "#/components/schemas/Column"}}
        keys: {type: array, items: {type: array, items: {type: string}}}
    JobStatus: {type: string, enum: [open, running, committed, already_committed, skipped, planned, failed, cancelled, lost]}
    Job:
      type: object
      required: [job, status, store, targets, replica, created_at, updated_at, retryable]
      properties:
        job: {type: string}
        status: {$ref: "#/components/schemas/JobStatus"}
        kind: {enum: [started, upload, push, shared, null]}
        store: {type: string}
        targets: {type: array, items: {type: string}}
        caller: *text
        replica: {type: string}
        attempts: {type: integer}
        created_at: {type: string, format: date-time}
        updated_at: {type: string, format: date-time}
        phase: {enum: [queued, receiving, inferring, planning, migrating, loading, committing, null]}
        waits_for: *text
        progress: {type: [object, "null"], properties: {rows: {type: integer}, bytes: {type: integer}, total_bytes: {type: integer}}}
        retryable: {type: boolean}
        report: {anyOf: [{$ref: "#/components/schemas/Report"}, {type: "null"}]}
    Consumer:
      type: object
      required: [name, store, table, topic, replica, has_stopped, partitions]
      properties:
        name: {type: string}
        store: {type: string}
        table: {type: string}
        topic: {type: string}
        replica: {type: string}
        error: *text
        has_stopped: {type: boolean}
        lag_bytes: {type: integer, description: "For a database, the log that the copy has yet to confirm"}
        held_bytes: {type: integer, description: "For a database, the log that it must keep for the copy"}
        partitions:
          type: array
          items: {type: object, properties: {partition: {type: integer}, offset: {type: integer}, lag: {type: [integer, "null"]}}}
