// Serves WebSockets on a port, opens one through the gateway, and prints what each end saw.
import { once } from "node:events";
import { WebSocket, WebSocketServer } from "ws";

const [port, url, ...offered] = process.argv.slice(2);
const server = new WebSocketServer({
  host: "127.0.0.1",
  port: Number(port),
  handleProtocols: (names) => (names.has("chat") ? "chat" : false),
});
server.on("connection", (socket, { headers }) =>
  socket.send(JSON.stringify({ offered: headers["sec-websocket-protocol"], key: headers["x-weir-key-id"] })),
);
await once(server, "listening");
const client = new WebSocket(url, offered);
const [message] = await once(client, "message");
console.log(JSON.stringify({ chosen: client.protocol, ...JSON.parse(message) }));
client.terminate();
server.close();
