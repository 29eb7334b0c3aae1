// Reads {secret, deliveries: [{headers, body}]}, and prints the events. It throws if a signature is wrong.
import { text } from "node:stream/consumers";
import { Webhook } from "standardwebhooks";

const { secret, deliveries } = JSON.parse(await text(process.stdin));
console.log(JSON.stringify(deliveries.map(({ headers, body }) => new Webhook(secret).verify(body, headers))));
