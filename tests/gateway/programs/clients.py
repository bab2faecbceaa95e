"""Asks about the weather with one tool, through a client with its default settings.

    python clients.py CLIENT MODEL...

For each model it holds the conversation once whole and once streamed, and prints a line for each.
"""

import json
import sys

QUESTION = "What is the weather in Oslo?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FUNCTION = {"name": "weather", "description": "Gives the weather.", "parameters": SCHEMA}


def weather(city: str) -> str:
    """Gives the weather."""
    return f"sleet in {city}"


def chat_with(complete):
    messages = [{"role": "user", "content": QUESTION}]
    while (
        message := complete(messages=messages, tools=[{"type": "function", "function": FUNCTION}])
    ).tool_calls:
        [call] = message.tool_calls
        function = {"name": call.function.name, "arguments": call.function.arguments}
        messages += [
            {"role": "assistant", "tool_calls": [{"id": call.id, "type": "function", "function": function}]},
            {
                "role": "tool",
                "tool_call_id": call.id,
                "content": weather(**json.loads(function["arguments"])),
            },
        ]
    return message.content


def openai_chat(model, streams):
    from openai import OpenAI

    def complete(**request):
        completions = OpenAI().chat.completions
        if not streams:
            return completions.create(model=model, **request).choices[0].message
        with completions.stream(model=model, **request) as stream:
            return stream.get_final_completion().choices[0].message

    return chat_with(complete)


def openai_responses(model, streams):
    from openai import OpenAI

    responses, items = OpenAI().responses, [{"role": "user", "content": QUESTION}]
    while True:
        request = {"model": model, "input": items, "tools": [{"type": "function", **FUNCTION}]}
        if streams:
            with responses.stream(**request) as stream:
                response = stream.get_final_response()
        else:
            response = responses.create(**request)
        if (call := response.output[0]).type != "function_call":
            return response.output_text
        output = weather(**json.loads(call.arguments))
        items += [call, {"type": "function_call_output", "call_id": call.call_id, "output": output}]


def anthropic_sdk(model, streams):
    from anthropic import Anthropic

    api, messages = Anthropic().messages, [{"role": "user", "content": QUESTION}]
    while True:
        tools = [{"name": "weather", "input_schema": SCHEMA}]
        request = {"model": model, "max_tokens": 1000, "messages": messages, "tools": tools}
        if streams:
            with api.stream(**request) as stream:
                [block] = stream.get_final_message().content
        else:
            [block] = api.create(**request).content
        if block.type == "text":
            return block.text
        result = {"type": "tool_result", "tool_use_id": block.id, "content": weather(**block.input)}
        messages += [{"role": "assistant", "content": [block]}, {"role": "user", "content": [result]}]


def langchain(model, streams):
    from langchain.agents import create_agent
    from langchain.chat_models import init_chat_model

    agent = create_agent(init_chat_model(model, streaming=streams), [weather])
    return agent.invoke({"messages": [QUESTION]})["messages"][-1].text


def lite_llm(model, streams):
    import litellm

    litellm.suppress_debug_info = True

    def complete(**request):
        reply = litellm.completion(model=model, stream=streams, **request)
        return (litellm.stream_chunk_builder(list(reply)) if streams else reply).choices[0].message

    return chat_with(complete)


for model in sys.argv[2:]:
    for streams in (False, True):
        try:
            print(globals()[sys.argv[1]](model, streams))
        except Exception as error:
            print("error:", repr(str(error)))
