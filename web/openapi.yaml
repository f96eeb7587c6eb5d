openapi: 3.1.0
info:
  title: crawlerd
  description: >-
    Catalog sync for Beckn networks, and polite web crawling. Later releases may add keys to any reply.
    Without an API key, the routes that need one answer only on a loopback bind, and are otherwise 403.
tags: [{name: catalogs}, {name: web}, {name: probes}, {name: console}]
security: [{apiKey: []}]

components:
  securitySchemes:
    apiKey: {type: http, scheme: bearer}
    beckn: {type: apiKey, in: header, name: Authorization, description: A Beckn HTTP signature over the empty body.}
    session: {type: apiKey, in: cookie, name: crawlerd_session}
  parameters:
    id: &id {name: id, in: path, required: true, schema: &text {type: string}}
    limit: &limit {name: limit, in: query, schema: {type: integer, minimum: 1, maximum: 1000, default: 100}}
    cursor: &cursor {name: cursor, in: query, description: The `next` of the page before., schema: *text}
    change: &change
      name: change
      in: query
      description: Only documents with one of these changes.
      explode: false
      schema: {type: array, items: {enum: [new, changed, unchanged, removed]}}
    subscriberId: &subscriberId
      {name: subscriberId, in: query, description: Required with authDisabled and otherwise ignored., schema: *text}
    catalogId: &catalogId {name: catalogId, in: query, schema: *text}
  schemas:
    Error:
      type: object
      required: [error]
      properties: {error: *text, detail: {type: string, description: "In a 400 of /v1: the key at fault, a colon, and why."}}
    CatalogStatus:
      type: object
      required: [catalogId, everSynced, entryVersion, retired, queued]
      properties: &catalog_status
        catalogId: *text
        indexUrl: *text
        everSynced: &flag {type: boolean}
        entryVersion: &count {type: integer, minimum: 0}
        retired: *flag
        queued: *flag
        attempts: *count
        nextAttemptAt: &time {type: string, format: date-time}
        parked: *flag
        parkCount: *count
        abandoned: *flag
        abandonedAt: *time
        lastError: *text
        keyIds: {type: array, items: *text, description: The keys that signed its entry and its files.}
        heldBack: {type: string, description: The signed content that was not sent to Discovery.}
        updatedAt: *time
        indexLastPolledAt: *time
        indexLastSucceededAt: *time
        indexError: {type: string, description: Why the last poll of its index failed.}
        seenEntryVersion: {type: integer, minimum: 0, description: "The highest entryVersion seen, verified or not."}
        behindSince: *time
        auditResult: {type: string, enum: [equal, unseen, lost, stale, short, stray, on_sale]}
        auditedAt: *time
    Feedback:
      type: object
      required: [time, firstSeen, count, code, severity, catalogId, url, message, expected, found, fix]
      properties:
        time: *time
        firstSeen: *time
        resolvedAt: *time
        count: *count
        code: *text
        severity: {enum: [transient, permanent, skipped, warning]}
        catalogId: {type: string, description: Empty for a note about an index or the whole publisher.}
        url: *text
        message: *text
        expected: *text
        found: *text
        fix: *text
    TriggeredRun:
      type: object
      required: [runId, networkIds, state, createdAt, networkErrors, indexes, catalogs]
      properties:
        runId: *text
        networkIds: &texts {type: array, items: *text}
        subscriberId: *text
        state: {enum: [pending, running, finished]}
        createdAt: *time
        startedAt: *time
        finishedAt: *time
        networkErrors: {type: object, additionalProperties: *text}
        indexes: {type: object, properties: {total: *count, polled: *count, failed: *count}}
        catalogs:
          type: object
          properties: {pending: *count, pushed: *count, wiped: *count, skipped: *count, failed: *count, refused: *count}
    CrawlRequest:
      type: object
      description: Needs seeds or sitemaps. A negative limit means none.
      additionalProperties: false
      properties:
        seeds: *texts
        sitemaps: *texts
        depth: {type: string, default: standard, description: "screen, standard or deep: 0, 2 or 4 hops."}
        follow_links: {type: boolean, default: false}
        max_pages: {type: integer, default: 500}
        max_bytes: &integer {type: integer}
        max_duration: {type: string, default: 10m}
        max_host_pages: *integer
        scope: {enum: [site, host, prefix, any], default: site}
        robots_sitemaps: *flag
        skip_noindex: *flag
        requisites: *flag
        check_links: *flag
        internal_only: *flag
        accept: {<<: *texts, description: The statuses that a link check counts as working.}
        keep_to_scope: {type: boolean, default: false, description: Leaves out what a link's redirect leads to outside the scope.}
        expect: {type: string, description: A CSS selector. The first page without a match ends the run.}
        allow_removals: {type: boolean, default: false, description: Lets the run remove over a fifth of its dataset.}
        every: {type: string, description: "Has the daemon repeat a dataset's run, such as 24h. 0 ends that."}
        notify: {type: string, writeOnly: true, description: A URL that gets a signed summary when the run ends.}
        render: {enum: [never, auto, always], default: never}
        wait_for: {type: string, description: A CSS selector.}
        structured_data: *flag
        widen_on_redirect: {type: boolean, default: false, description: Adds the target of a seed's redirect to the scope.}
        follow_refresh: {type: boolean, default: false, description: Follows a meta refresh.}
        max_depth: {type: integer, description: Link hops. Overrides depth.}
        include: {<<: *texts, maxItems: 100, description: "RE2 patterns. If there are any, a link must match one."}
        exclude: {<<: *texts, maxItems: 100, description: RE2 patterns that no followed link may match.}
        max_host_errors: {type: integer, description: Failures in a row after which a host is skipped.}
        max_links: {type: integer, minimum: 1, description: "Links taken from a page. The default is 500, and all for a dataset or a link check."}
        delay: {type: string, description: "Between requests to a site, up to 1m. The node's delay applies if it is longer."}
        concurrency: {type: integer, minimum: 1, maximum: 1024, description: The node's limit applies if it is lower.}
        timeout: {type: string, description: For one attempt. The node's timeout applies if it is shorter.}
        content_types: {<<: *texts, description: The media types to keep.}
        denied_hosts: {<<: *texts, description: "Hosts never to contact, each with its subdomains."}
        headers: &secrets
          {type: object, additionalProperties: *text, writeOnly: true, description: "Values by name, for the seeds' origins only."}
        cookies: *secrets
        name: {type: string, description: The dataset that the run belongs to.}
        keep: {type: string, description: "How long the dataset's older runs stay, such as 30d."}
        content: {enum: [markdown, text], description: The default for the run's export.}
        select: &selector {type: string, maxLength: 500, description: A CSS selector for the main content.}
        drop: &drop {type: array, maxItems: 50, items: {type: string, maxLength: 500}, description: CSS selectors for what to leave out of the content.}
        rows: {type: string, description: A CSS selector. The export has a row for each match.}
        columns: {<<: *texts, description: "Each is NAME=CSS, NAME=CSS@ATTRIBUTE or NAME=Product.offers.price."}
        allow_post: {<<: *texts, description: RE2 patterns for the URLs of its own site that a rendered page may POST to.}
        max_body: {type: integer, description: The node's limit applies if it is lower.}
        fields: &fields {<<: *texts, description: The keys of JSON Lines.}
    CrawlResult:
      type: object
      required: &result_keys
        [run_id, seeds, enqueued, fetched, skipped, failed, not_modified, filtered, bytes_retained, stopped_by, duration_ms]
      properties: &result
        run_id: *text
        seeds: *count
        enqueued: *count
        fetched: *count
        skipped: *count
        failed: *count
        not_modified: *count
        filtered: *count
        bytes_retained: *count
        duration_ms: *count
        stopped_by:
          enum: ["", frontier_drained, max_pages, max_bytes, max_duration, repeated_fetch_failures, cancelled, seed_error,
                 frontier_error, login_lost]
        errors:
          type: array
          maxItems: 100
          items:
            type: object
            required: [URL, Status, Reason, Attempt, Err]
            properties: {URL: *text, Status: *count, Reason: *text, Attempt: *count, Err: {type: [object, "null"]}}
    Run:
      type: object
      required: *result_keys
      properties:
        <<: *result
        state: {enum: [running, paused, finished]}
        first_seed: *text
        pending: *count
        reasons: &counts {type: object, additionalProperties: *count}
        notes: *counts
        changes: *counts
        requisites: *count
        held_removals: *count
        started_by: *text
        last_failure: *text
        waiting: {type: string, description: Why no node is working on the run.}
        name: {type: string, description: The dataset.}
        started_at: *time
        finished_at: *time
    FetchResult:
      type: object
      required: [outcome, url, status, status_text, content_type, content_hash, not_modified, filtered, body_truncated,
                 bytes, elapsed_ms]
      properties:
        outcome: {enum: [fetched, not_modified, filtered, skipped, failed]}
        content: *text
        content_error: *text
        url: *text
        status: *count
        status_text: *text
        content_type: *text
        content_hash: *text
        etag: *text
        last_modified: *time
        not_modified: *flag
        filtered: *flag
        body_truncated: *flag
        bytes: *count
        elapsed_ms: *count
        reason: *text
    Document:
      type: object
      required: [id, url, requested_url, status, status_text, content_type, content_length, content_hash, body_truncated,
                 depth, fetched_at, elapsed_ms]
      properties:
        id: {type: string, format: uuid}
        url: *text
        requested_url: *text
        redirect_chain: *texts
        status: *count
        status_text: *text
        content_type: *text
        charset: *text
        content_length: {type: integer, minimum: -1}
        etag: *text
        last_modified: *time
        content_hash: *text
        raw_hash: *text
        body_truncated: *flag
        depth: *count
        fetched_at: *time
        elapsed_ms: *count
        source_hint: *text
        run_id: *text
        title: *text
        description: *text
        canonical_url: *text
        language: *text
        json_ld: {type: array, items: {}}
        microdata: {type: array, items: {type: object}}
        needs_javascript: *flag
        rendered_hash: *text
        rendering_cut: *flag
        structured_data_cut: *flag
        open_graph: {type: object}
        noindex: *flag
        noai: *flag
        nofollow: *flag
        change: {enum: [new, changed, unchanged, removed], description: Only among a run's documents.}
        links:
          type: array
          items:
            type: object
            required: [Href, Text, Rel, Internal, NoFollow]
            properties: {Href: *text, Text: *text, Rel: *text, Internal: *flag, NoFollow: *flag}
    Robots:
      type: object
      required: [origin, host, rules, crawl_delay_ms, sitemaps]
      properties:
        origin: *text
        host: *text
        rules: &lines {type: [array, "null"], items: *text}
        crawl_delay_ms: *count
        sitemaps: *lines
    Stats:
      type: object
      required: [frontier_depth, frontier_failed, run_id, stats]
      properties:
        frontier_depth: *count
        frontier_failed: *count
        run_id: *text
        stats:
          type: object
          properties:
            {documents: *count, bytes_retained: *count, skipped: *count, failed: *count, not_modified: *count,
             filtered: *count, duration_ms: *count, started_at: *time, finished_at: *time, run_id: *text, stopped_by: *text}
  responses:
    Error: &error
      description: A refusal or a failure. A 429 carries Retry-After.
      content: {application/json: {schema: {$ref: "#/components/schemas/Error"}}}
    Text: &plain
      description: One line of text.
      content: {text/plain: {schema: *text}}
    Run: &run
      description: The run.
      content: {application/json: {schema: {$ref: "#/components/schemas/Run"}}}
    Document: &document
      description: The document, without its body.
      content: {application/json: {schema: {$ref: "#/components/schemas/Document"}}}
    Page: &page
      description: A page for a browser.
      content: {text/html: {schema: *text}, application/json: {schema: {$ref: "#/components/schemas/Error"}}}
  requestBodies:
    Crawl: &crawl
      required: true
      content: {application/json: {schema: {$ref: "#/components/schemas/CrawlRequest"}}}

paths:
  /healthz:
    get: {summary: Whether the node is up, tags: [probes], security: [], responses: {"200": *plain}}
  /readyz:
    get: {summary: Whether the node is ready and can write to the database, tags: [probes], security: [], responses: {"200": *plain, "503": *error}}
  /metrics:
    get: {summary: Prometheus metrics, tags: [probes], security: [], responses: {"200": *plain}}
  /version:
    get:
      summary: The release
      tags: [probes]
      security: []
      responses:
        "200":
          description: The release.
          content: {application/json: {schema: {type: object, required: [version], properties: {version: *text}}}}
  /openapi.json:
    get:
      summary: This description
      tags: [probes]
      responses:
        <<: &guarded {"401": *error, "403": *error, "500": *error}
        "200": {description: OpenAPI 3.1., content: {application/json: {schema: {type: object}}}}

  /crawl/trigger:
    post:
      summary: Poll one seller, or whole networks, now
      description: >-
        With `subscriberId`, only that seller's indexes are read, without conditional requests. If it has no known index, the
        networks are polled instead, and with none named the answer is 404.
        A network outside `networks` needs the key. Other methods work as POST does.
      tags: [catalogs]
      security: [{}, {apiKey: []}]
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, properties: {networkId: *text, networkIds: *texts, subscriberId: *text}}}}
      responses:
        "202":
          description: The run that handles the trigger. Network triggers that arrive close together share a run.
          content: {application/json: {schema: {type: object, required: [runId], properties: {runId: *text}}}}
        "400": *plain
        "401": *error
        "403": *error
        "404": *error
        "429": *error
        "500": *error
  /crawl/runs/{runId}:
    get:
      summary: Read the progress of a trigger
      tags: [catalogs]
      security: []
      parameters: [{<<: *id, name: runId}]
      responses:
        "200": {description: The run's progress., content: {application/json: {schema: {$ref: "#/components/schemas/TriggeredRun"}}}}
        "404": *error
        "500": *error
  /crawl/status:
    get:
      summary: The sync status of the caller's catalogs
      tags: [catalogs]
      security: [{beckn: []}, {}]
      parameters: [*subscriberId, *catalogId]
      responses:
        <<: &signed {"400": *plain, "401": *error, "429": *error, "500": *error, "503": *error}
        "200":
          description: Sorted by catalogId.
          content: {application/json: {schema: {type: array, items: {$ref: "#/components/schemas/CatalogStatus"}}}}
        "404": *error
  /crawl/feedback:
    get:
      summary: The caller's refusals and warnings
      tags: [catalogs]
      security: [{beckn: []}, {}]
      parameters: [*subscriberId, *catalogId, *limit, *cursor]
      responses:
        <<: *signed
        "200":
          description: Newest first.
          content:
            application/json:
              schema:
                type: object
                required: [items]
                properties: {items: {type: array, items: {$ref: "#/components/schemas/Feedback"}}, next: *text}
        "400":
          description: A parameter is absent or wrong.
          content: {text/plain: {schema: *text}, application/json: {schema: {$ref: "#/components/schemas/Error"}}}

  /v1/crawl:
    post:
      summary: Crawl, and answer when the run ends
      tags: [web]
      requestBody: *crawl
      responses:
        <<: &starting {<<: *guarded, "400": *error, "409": *error, "429": *error}
        "200": {description: The run has ended., content: {application/json: {schema: {$ref: "#/components/schemas/CrawlResult"}}}}
        "504": *error
  /v1/fetch:
    post:
      summary: Fetch one URL politely
      tags: [web]
      requestBody:
        required: true
        content: {application/json: {schema: {type: object, required: [url], properties: {
          url: *text, content: {enum: [markdown, text]}, select: *selector, render: {enum: [never, auto, always]}}}}}
      responses:
        <<: *starting
        "200": {description: The result of the fetch. A failed fetch is also 200., content: {application/json: {schema: {$ref: "#/components/schemas/FetchResult"}}}}
        "504": *error
  /v1/runs:
    post:
      summary: Start a run without waiting
      tags: [web]
      parameters: [{name: Idempotency-Key, in: header, description: A repeat gives the same run., schema: {type: string, maxLength: 255}}]
      requestBody: *crawl
      responses: {<<: *starting, "202": *run, "422": *error}
    get:
      summary: List runs, newest first
      tags: [web]
      parameters: [*limit, *cursor, {name: name, in: query, description: A dataset., schema: *text}]
      responses:
        <<: *guarded
        "200":
          description: A page of runs.
          content:
            application/json:
              schema:
                type: object
                required: [runs]
                properties: {runs: {type: array, items: {$ref: "#/components/schemas/Run"}}, next: *text}
        "400": *error
  /v1/runs/{id}:
    parameters: [*id]
    get: {summary: Read a run, tags: [web], responses: &one_run {<<: *guarded, "200": *run, "404": *error}}
    delete: {summary: Cancel a run, tags: [web], responses: *one_run}
  /v1/runs/{id}/cancel:
    post: {summary: Cancel a run, tags: [web], parameters: [*id], responses: *one_run}
  /v1/runs/{id}/allow-removals:
    post: {summary: Remove the pages that a run has held back, tags: [web], parameters: [*id], responses: {<<: *one_run, "409": *error}}
  /v1/runs/{id}/documents:
    get:
      summary: A run's documents, in the order in which they finished
      tags: [web]
      parameters: [*id, *limit, *cursor, *change]
      responses:
        <<: &finding {<<: *guarded, "400": *error, "404": *error}
        "200":
          description: "`next` is present while more may come."
          content:
            application/json:
              schema:
                type: object
                required: [documents]
                properties: {documents: {type: array, items: {$ref: "#/components/schemas/Document"}}, next: *text}
  /v1/runs/{id}/links:
    get:
      summary: The links of a run with `check_links` that are broken, or could not be checked
      tags: [web]
      parameters: [*id, *limit, *cursor]
      responses:
        <<: *finding
        "200":
          description: The broken ones come first. Until the run has finished, many are unchecked.
          content:
            application/json:
              schema:
                type: object
                required: [state, bad_links]
                properties:
                  state: *text
                  next: *text
                  bad_links:
                    type: array
                    items:
                      type: object
                      required: [url, state, cause, linked_from, linked_from_count]
                      properties: {url: *text, state: {enum: [broken, unchecked]}, cause: *text,
                                   linked_from: {type: array, items: *text}, linked_from_count: *count}
        "409": *error
        "429": *error
  /v1/runs/{id}/export:
    get:
      summary: A run's documents with their bodies, as one stream
      description: A stream that fails midway ends with a line that is valid in no format, and without its last chunk.
      tags: [web]
      parameters:
        - *id
        - *change
        - &format {name: format, in: query, schema: {enum: [jsonl, ndjson, csv, warc, warc.gz, wacz], default: jsonl}}
        - &content {name: content, in: query, description: For JSON Lines. The default is the run's., schema: {enum: [markdown, text]}}
        - &select {name: select, in: query, schema: *selector}
        - &drop_parameter {name: drop, in: query, schema: *drop}
        - &fields_parameter {name: fields, in: query, schema: *fields}
        - &rows {name: rows, in: query, schema: *selector}
        - &columns {name: columns, in: query, schema: *texts}
      responses: &export
        <<: *finding
        "200":
          description: What the run has so far. X-Run-State says whether it had finished.
          content: {application/x-ndjson: {}, text/csv: {}, application/warc: {}, application/wacz: {}}
        "410": *error
        "429": *error
  /v1/catalogs:
    get:
      summary: Where each catalog stands, as `crawlerd status` says
      tags: [catalogs]
      parameters: &of_catalogs
        - {name: node, in: query, schema: *texts}
        - {name: catalog, in: query, schema: *texts}
        - {name: provider, in: query, schema: *texts}
        - *limit
        - *cursor
      responses:
        <<: *finding
        "200":
          description: A page of catalogs.
          content:
            application/json:
              schema:
                type: object
                required: [catalogs]
                properties:
                  next: *text
                  catalogs:
                    type: array
                    items: {type: object, properties: {<<: *catalog_status, nodeId: *text, state: *text, reason: {type: [string, "null"]}}}
  /v1/catalogs/history:
    get:
      summary: The journal after a cursor, oldest first
      tags: [catalogs]
      parameters: *of_catalogs
      responses:
        <<: *finding
        "200":
          description: The events, as `crawlerd history --json` has them. Keep `next` for the next call.
          content:
            application/json:
              schema: {type: object, required: [events, next], properties: {next: *text, events: {type: array, items: {type: object}}}}
        "410": *error
  /v1/catalogs/explain:
    get:
      summary: Why buyers cannot see a seller's goods, and a page of its items
      tags: [catalogs]
      parameters:
        - {name: node, in: query, required: true, schema: *text}
        - {name: catalog, in: query, schema: *text}
        - {name: item, in: query, schema: *text}
        - *limit
        - *cursor
      responses:
        <<: *finding
        "200":
          description: What hides the most comes first.
          content:
            application/json:
              schema:
                type: object
                required: [causes, items, totalItems]
                properties:
                  causes: {type: array, items: {type: object, properties: {who: *text, text: *text, catalog: *text}}}
                  items:
                    type: array
                    items: {type: object, properties: {catalog: *text, id: *text, name: *text, price: *text, offers: *texts, remark: *text}}
                  totalItems: *count
                  next: *text
        "429": *error
  /v1/catalogs/{act}:
    post:
      summary: Do what the command of that name does
      tags: [catalogs]
      parameters: [{<<: *id, name: act, schema: {enum: [retry, resync, block, unblock, approve, release, reset]}}]
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              description: "`release` takes an `id`. The others take `all` or lists of ids."
              properties: {nodes: *texts, catalogs: *texts, providers: *texts, all: *flag, id: *text, reason: *text, note: *text}
      responses:
        <<: *finding
        "200":
          description: How many catalogs were queued.
          content: {application/json: {schema: {type: object, required: [act, catalogs], properties: {act: *text, catalogs: *count}}}}
        "409": *error
  /v1/datasets:
    get:
      summary: List the datasets
      tags: [web]
      responses:
        <<: *finding
        "200":
          description: All of them, by name.
          content:
            application/json:
              schema:
                type: object
                required: [datasets]
                properties:
                  datasets:
                    type: array
                    items:
                      type: object
                      required: [name, pages, runs]
                      properties: {name: *text, pages: *count, runs: *count, keep_seconds: {type: [number, "null"]},
                                   last_run: &maybe_text {type: [string, "null"]}, last_run_at: *maybe_text, as_of_run: *maybe_text,
                                   every_seconds: {type: [number, "null"]}, next_run_at: *maybe_text}
  /v1/datasets/{name}/export:
    get:
      summary: A dataset's pages, as one stream. X-As-Of-Run names the run to ask for changes since.
      tags: [web]
      parameters: [&dataset {<<: *id, name: name}, *format, *content, *select, *drop_parameter, *fields_parameter, *rows, *columns]
      responses: *export
  /v1/datasets/{name}/changes:
    get:
      summary: A dataset's changes since a run, oldest first
      tags: [web]
      parameters: [*dataset, {name: since, in: query, required: true, schema: *text}, *format, *content, *select, *drop_parameter, *fields_parameter, *rows, *columns]
      responses: *export
  /v1/documents:
    get:
      summary: A document by its final URL
      tags: [web]
      parameters: [{name: url, in: query, required: true, schema: *text}]
      responses: {<<: *finding, "200": *document}
  /v1/documents/{id}:
    get: {summary: A document by its id, tags: [web], parameters: [*id], responses: {<<: *finding, "200": *document}}
  /v1/documents/{id}/body:
    get:
      summary: A document's body, as an attachment
      tags: [web]
      parameters: [*id]
      responses: &body
        <<: *finding
        "200":
          description: Text as UTF-8, anything else as it came. X-Original-Content-Type has the page's own type.
          content: {text/plain: {schema: *text}, application/octet-stream: {}}
        "410": *error
        "503": *error
  /v1/runs/{id}/documents/{document_id}/body:
    get:
      summary: The body that this run fetched, whatever later runs found
      tags: [web]
      parameters: [*id, {<<: *id, name: document_id}]
      responses: *body
  /v1/hosts/{host}/robots:
    get:
      summary: A host's cached robots.txt rules
      tags: [web]
      parameters: [{<<: *id, name: host}]
      responses:
        <<: *finding
        "200": {description: The robots.txt group that applies to crawlerd., content: {application/json: {schema: {$ref: "#/components/schemas/Robots"}}}}
  /v1/stats:
    get:
      summary: Counts for the store, or for one run
      tags: [web]
      parameters: [{name: run_id, in: query, schema: *text}]
      responses:
        <<: *guarded
        "200": {description: Zeros for an unknown run., content: {application/json: {schema: {$ref: "#/components/schemas/Stats"}}}}

  /console:
    get: &view {summary: The overview, tags: [console], security: [{session: []}, {apiKey: []}], responses: {default: *page}}
  /console/explain:
    get: {<<: *view, summary: What buyers see of a seller}
  /console/lag:
    get: {<<: *view, summary: How long each seller's edits take}
  /console/failures:
    get: {<<: *view, summary: Everything that is failing}
  /console/approvals:
    get: {<<: *view, summary: The takedowns that wait for approval}
  /console/audits:
    get: {<<: *view, summary: What audits found}
  /console/blocks:
    get: {<<: *view, summary: The active blocks}
  /console/publishers:
    get: {<<: *view, summary: Publishers}
  /console/publisher:
    get: {<<: *view, summary: One publisher, parameters: [&node {<<: *id, name: node, in: query}]}
  /console/catalogs:
    get: {<<: *view, summary: Catalogs}
  /console/catalogs/{id}:
    get: {<<: *view, summary: One catalog, parameters: [*id]}
  /console/catalogs/{id}/difference:
    get:
      <<: *view
      summary: The difference between two revisions
      parameters: [*id, {<<: *node, name: from}, {<<: *node, name: to}]
  /console/catalogs/{id}/proof:
    get:
      <<: *view
      summary: One revision with its proof
      parameters: [*id, {<<: *node, name: revision}]
      responses: {"200": {description: The folder of `crawlerd export --proof`., content: {application/zip: {}}}, default: *page}
  /console/catalogs/{id}/{repair}:
    post: &action
      <<: *view
      summary: "Retry, resync, block, unblock or approve a catalog"
      parameters: [*id, &repair {<<: *id, name: repair, schema: {enum: [retry, resync, block, unblock, approve]}}]
      responses: {"303": {description: Done. Redirects to the next page.}, default: *page}
  /console/publisher/{repair}:
    post: {<<: *action, summary: Apply the same actions to a publisher, parameters: [*node, *repair]}
  /console/approvals/all:
    post: {<<: *action, summary: Approve the takedowns that wait, parameters: []}
  /console/runs:
    get: {<<: *view, summary: Web runs}
    post: {<<: *action, summary: Start a run, parameters: []}
  /console/runs/{id}:
    get: {<<: *view, summary: One run, parameters: [*id]}
  /console/runs/{id}/cancel:
    post: {<<: *action, summary: Cancel a run, parameters: [*id]}
  /console/runs/{id}/allow-removals:
    post: {<<: *action, summary: Remove the pages that a run has held back, parameters: [*id]}
  /console/runs/{id}/go-on:
    get: {<<: *view, summary: A redirect to the run, parameters: [*id]}
    post: {<<: *action, summary: Continue a run that stopped at a limit, parameters: [*id]}
  /console/runs/{id}/why:
    get: {<<: *view, summary: What became of a URL, parameters: [*id, {<<: *node, name: url}]}
  /console/runs/{id}/links:
    get: {<<: *view, summary: A run's broken links, parameters: [*id]}
  /console/runs/{id}/export:
    get:
      <<: *view
      summary: A run's export, with the parameters of /v1/runs/{id}/export
      parameters: [*id]
      responses:
        "200": {description: The export., content: {application/x-ndjson: {}, text/csv: {}, application/warc: {}, application/wacz: {}}}
        default: *page
  /console/runs/{id}/pages/{place}:
    get: {<<: *view, summary: One page of a run, parameters: [*id, &place {<<: *id, name: place, schema: {type: integer}}]}
  /console/runs/{id}/pages/{place}/download:
    get:
      <<: *view
      summary: That page's body, as an attachment
      parameters: [*id, *place]
      responses: {"200": {description: The body., content: {"*/*": {}}}, default: *page}
  /console/sign-in:
    post: {<<: *action, summary: Exchange the API key for a session, parameters: [], security: []}
  /console/sign-out:
    post: {<<: *action, summary: End the browser's session, parameters: []}
  /console/static/{name}:
    get:
      <<: *view
      summary: The style sheet and the script
      parameters: [{<<: *id, name: name}]
      responses: {"200": {description: The file., content: {text/css: {}, text/javascript: {}}}, default: *page}
