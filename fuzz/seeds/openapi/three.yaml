openapi: 3.1.0
servers: [{url: "https://{host}/v1", variables: {host: {default: a.example}}}]
paths:
  /pets/{id}:
    parameters:
      - {name: id, in: path, required: true, style: matrix, explode: true, schema: {type: string}}
      - {name: filter, in: query, style: deepObject, schema: {$ref: "#/components/schemas/Pet"}}
      - {name: X-Tag, in: header, schema: {enum: [a, 1]}}
    put:
      requestBody: {content: {multipart/form-data: {schema: {$ref: "#/components/schemas/Pet"}}}}
      responses: {200: {content: {application/json: {schema: {$ref: "#/components/schemas/Pet"}}}}}
components:
  schemas:
    Pet:
      allOf: [{properties: {id: {type: integer, readOnly: true}}, required: [id]}]
      properties: {parent: {$ref: "#/components/schemas/Pet"}, tags: {items: {nullable: true}}}
