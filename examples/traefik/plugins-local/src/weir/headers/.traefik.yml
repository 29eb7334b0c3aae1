displayName: Weir's headers
summary: Passes Weir's budget headers on to the client.
type: middleware
import: weir/headers
testData: {step: after}
