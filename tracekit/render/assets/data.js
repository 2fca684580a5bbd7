// What was packed into the page.

const packed = Uint8Array.from(atob(document.getElementById("data").textContent), (character) =>
  character.charCodeAt(0),
);
const unpacked = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));

export const data = await new Response(unpacked).json();

export function colourOf(name, otherwise) {
  const activity = String(name).replace(/_ns$/, "");
  return Object.hasOwn(data.colours, activity) ? data.colours[activity] : otherwise;
}
