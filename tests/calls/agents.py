"""One support agent in each framework, with no adapter. It needs scripts/real-clients."""

import asyncio
import json
import os
import time
from typing import Literal

import headway

support = headway.Pipeline("support", deadline="10m", retry={"attempts": 9, "base": "1ms"})


def trace(line):
    with open("trace", "a") as file:
        file.write(line + "\n")


@headway.step
def look_up(order: int) -> str:
    """Look an order up."""
    trace(f"look_up {order}")
    return f"RESULT: order {order} was seen at {time.time()}"


@headway.step(effect=True)
def refund(order: int, reason: str) -> str:
    """Refund an order."""
    trace(f"refund {order}")
    if os.environ.get("REFUND_RAISES"):
        raise RuntimeError("The receipt could not be printed.")
    return f"RESULT: refund {os.urandom(4).hex()}"


TOOLS = {"look_up": look_up, "refund": refund}


async def bare(model, message, stream):
    import openai

    client, messages = openai.AsyncOpenAI(), [{"role": "user", "content": message}]
    tools = [
        {"type": "function", "function": {"name": name, "parameters": {"type": "object"}}} for name in TOOLS
    ]
    while True:
        request = {"model": model.partition(":")[2], "messages": messages, "tools": tools}
        if stream:
            async with client.chat.completions.stream(**request) as events:
                reply = await events.get_final_completion()
        else:
            reply = await client.chat.completions.create(**request)
        said = reply.choices[0].message
        if not said.tool_calls:
            return said.content
        messages.append(said.model_dump(exclude_none=True))
        work = (
            asyncio.to_thread(TOOLS[c.function.name], **json.loads(c.function.arguments))
            for c in said.tool_calls
        )
        for call, result in zip(said.tool_calls, await asyncio.gather(*work), strict=True):
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


async def pydantic_ai(model, message, stream):
    from pydantic_ai import Agent

    agent = Agent(model, tools=[look_up, refund])
    if not stream:
        return (await agent.run(message)).output
    async with agent.run_stream(message) as result:
        return await result.get_output()


async def langchain(model, message, stream):
    from langchain.agents import create_agent

    agent, given = create_agent(model, tools=[look_up, refund]), {"messages": [("user", message)]}
    if not stream:
        return str((await agent.ainvoke(given))["messages"][-1].text)
    states = [
        part
        async for mode, part in agent.astream(given, stream_mode=["messages", "values"])
        if mode == "values"
    ]
    return str(states[-1]["messages"][-1].text)


async def openai_agents(model, message, stream):
    from agents import Agent, RunConfig, Runner, function_tool

    agent = Agent(
        "support", model=model.partition(":")[2], tools=[function_tool(look_up), function_tool(refund)]
    )
    untraced = RunConfig(tracing_disabled=True)
    if not stream:
        return (await Runner.run(agent, message, run_config=untraced)).final_output
    result = Runner.run_streamed(agent, message, run_config=untraced)
    async for _ in result.stream_events():
        pass
    return result.final_output


async def without_tool_calls(model, message, _stream):
    """The local model cannot call tools, so pydantic-ai asks it for their arguments as structured output."""
    from pydantic import Field, create_model
    from pydantic_ai import Agent, NativeOutput

    order, reason = (Literal[1, 2, 3], ...), (str, Field(max_length=40))
    agent, history = Agent(model, model_settings={"temperature": 1.0, "max_tokens": 200}), []
    for tool, fields in ((look_up, {"order": order}), (refund, {"order": order, "reason": reason})):
        arguments = NativeOutput(create_model(tool.__name__, **fields))
        result = await agent.run(f"{message} {tool.__doc__}", output_type=arguments, message_history=history)
        message, history = tool(**dict(result.output)), result.all_messages()
    summary = NativeOutput(create_model("summary", text=reason))
    return (await agent.run(message, output_type=summary, message_history=history)).output.model_dump_json()


FRAMEWORKS = {f.__name__: f for f in (bare, pydantic_ai, langchain, openai_agents, without_tool_calls)}


@support.stage
async def agent(framework: str, model: str, stream: bool = False, timestamp: bool = False) -> str:
    message = "Refund order 1." + f" It is now {time.time()}." * timestamp
    if "Oops" in (reply := await FRAMEWORKS[framework](model, message, stream)):
        raise ValueError("That reply will not do.")
    return reply
