// An API that speaks only HTTP/2, over TLS. Arguments: its port, certificate and key.
// Like Netty, it drops a connection on which over 200 streams have been cancelled.
//   /hold      is answered once /release has been asked for
//   /begin     sends its head and never ends
//   /counts    tells how many requests are held, the most that ever were, and how many connections are open
//   /file/...  is that file, said to be compressed
import fs from "node:fs";
import http2 from "node:http2";

const [port, cert, key] = process.argv.slice(2);
/** @type {Set<http2.Http2ServerResponse>} */
const held = new Set();
let released = false, most = 0, connections = 0;

const server = http2.createSecureServer({cert: fs.readFileSync(cert), key: fs.readFileSync(key)}, (request, response) => {
    request.resume();
    if (request.url === "/hold" && !released) {
        most = Math.max(most, [...held.add(response)].filter(each => !each.stream.closed).length);
        response.on("close", () => held.delete(response));
    } else if (request.url === "/begin") {
        response.write("a");
    } else if (request.url.startsWith("/file/")) {
        response.setHeader("content-encoding", "gzip");
        response.end(fs.readFileSync(request.url.slice("/file/".length)));
    } else {
        released ||= request.url === "/release";
        if (released)
            held.forEach(each => each.end());
        response.end(JSON.stringify({held: held.size, most, connections}));
    }
});
server.on("session", session => {
    let cancelled = 0;
    connections++;
    session.on("stream", stream => stream.on("close", () => {
        if (stream.rstCode === http2.constants.NGHTTP2_CANCEL && ++cancelled > 200)
            session.destroy();
    }));
    session.on("close", () => connections--);
});
server.listen(Number(port), "127.0.0.1");
