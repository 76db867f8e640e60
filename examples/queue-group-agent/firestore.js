// Writes documents through Firestore's REST API.
const { FIRESTORE_EMULATOR_HOST: emulator, GOOGLE_CLOUD_PROJECT: project } = process.env;
const server = emulator ? `http://${emulator}` : "https://firestore.googleapis.com";
const documents = `projects/${project}/databases/(default)/documents`;
const auth =
  !emulator &&
  new (await import("google-auth-library")).GoogleAuth({
    scopes: "https://www.googleapis.com/auth/datastore",
  });
const TYPES = { string: "stringValue", number: "doubleValue", boolean: "booleanValue" };

// Adds the server's time as `finishedAt`.
export async function writeDocument(collection, id, values, signal) {
  const typed = Object.entries(values).map(([key, it]) => [key, { [TYPES[typeof it]]: it }]);
  const write = {
    update: { name: `${documents}/${collection}/${id}`, fields: Object.fromEntries(typed) },
    updateTransforms: [{ fieldPath: "finishedAt", setToServerValue: "REQUEST_TIME" }],
  };
  const response = await fetch(`${server}/v1/${documents}:commit`, {
    method: "POST",
    headers: {
      Authorization: `Bearer ${auth ? await auth.getAccessToken() : "owner"}`,
      "Content-Type": "application/json",
    },
    body: JSON.stringify({ writes: [write] }),
    signal,
  });
  await response.arrayBuffer();
  if (!response.ok) throw new Error(`Firestore answered ${response.status}`);
}
