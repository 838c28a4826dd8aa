// Reads WGSL shaders, a JSON string to a line, and answers each with its Metal and HLSL source, or with naga's error.
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

const naga = await import(pathToFileURL(`${process.argv[2]}/node_modules/naga-wasm/dist/node.js`));

for await (const line of createInterface({ input: process.stdin })) {
  let answer;
  try {
    const module = naga.parseWgsl(JSON.parse(line));
    const info = naga.validate(module);
    answer = {
      metal: naga.writeMsl(module, info, { langVersion: [2, 3] }),
      hlsl: naga.writeHlsl(module, info, { shaderModel: "6_4" }),
    };
    info.free();
    module.free();
  } catch (error) {
    answer = { error: error.formatted ?? String(error) };
  }
  console.log(JSON.stringify(answer));
}
