// The same as clients.py, for the JavaScript clients.
import Anthropic from "@anthropic-ai/sdk";
import { anthropic } from "@ai-sdk/anthropic";
import { openai } from "@ai-sdk/openai";
import { generateText, stepCountIs, streamText, tool } from "ai";
import OpenAI from "openai";
import { z } from "zod";

const question = "What is the weather in Oslo?";
const schema = { type: "object", properties: { city: { type: "string" } }, required: ["city"] };
const weather = ({ city }) => `sleet in ${city}`;

const clients = {
  async openai_node(model, stream) {
    const tools = [{ type: "function", function: { name: "weather", parameters: schema, parse: JSON.parse, function: weather } }];
    const messages = [{ role: "user", content: question }];
    return new OpenAI().chat.completions.runTools({ model, messages, tools, stream }).finalContent();
  },

  async anthropic_node(model, streams) {
    const api = new Anthropic().messages;
    const messages = [{ role: "user", content: question }];
    for (;;) {
      const request = { model, max_tokens: 1000, messages, tools: [{ name: "weather", input_schema: schema }] };
      const [block] = (await (streams ? api.stream(request).finalMessage() : api.create(request))).content;
      if (block.type === "text") return block.text;
      const result = { type: "tool_result", tool_use_id: block.id, content: weather(block.input) };
      messages.push({ role: "assistant", content: [block] }, { role: "user", content: [result] });
    }
  },

  async vercel(name, streams) {
    const request = {
      model: (name.startsWith("claude") ? anthropic : openai)(name),
      prompt: question,
      tools: { weather: tool({ inputSchema: z.object({ city: z.string() }), execute: weather }) },
      stopWhen: stepCountIs(5),
    };
    if (!streams) return (await generateText(request)).text;
    let failure;
    const text = await streamText({ ...request, onError: ({ error }) => (failure = error) }).text.then(String, () => "");
    if (failure) throw failure;
    return text;
  },
};

const [client, ...models] = process.argv.slice(2);
for (const model of models) {
  for (const streams of [false, true]) {
    try {
      console.log(await clients[client](model, streams));
    } catch (error) {
      console.log("error:", JSON.stringify(error.message));
    }
  }
}
