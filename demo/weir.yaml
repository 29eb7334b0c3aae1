# The demo's gateway. The default tiers apply: starter has 10/s and 10,000/h, production ten times that.
log: weir.log
capacity: 8
routes:
  - match: GET /v1/reports/{id}
    cost: 10
  - match: /health
    exempt: true
