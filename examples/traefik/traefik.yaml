# Has Traefik 3 ask Weir about each request. Run `traefik` in this folder, and Weir with
# `decisions: 127.0.0.1:8082`. The API is at 127.0.0.1:3000.
global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 127.0.0.1:8080

providers:
  file:
    filename: routes.yaml

# forwardAuth passes no headers on to the client of an allowed request, so a small plugin does that.
# Traefik reads it from ./plugins-local, and downloads nothing.
experimental:
  localPlugins:
    weir-headers:
      moduleName: weir/headers
