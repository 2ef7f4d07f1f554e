"""Sends a shaped stream of completions to a server on this machine, for a bounded time."""

import argparse
import asyncio
import math
import random
import time
from collections import Counter

import aiohttp

from . import engine
from .stand_in import TOKENS

VOCABULARY = range(16, 32000)
DOCUMENT_SPREAD = 0.2


def options(words: list[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="rig load", description=__doc__)
    add = parser.add_argument
    add("--port", type=int, default=engine.current().port)
    add("--seconds", type=float, default=120)
    add("--users", type=int, default=0, help="closed loop: clients that each wait for their answer")
    add("--rate", type=float, default=0, help="open loop: arrivals per second")
    add("--burstiness", type=float, default=1, help="gamma shape of the gaps: 1 is Poisson, less is burstier")
    add("--prompt", type=int, default=512, help="mean new prompt tokens of a request or a turn")
    add("--output", type=int, default=256, help="mean output tokens")
    add("--spread", type=float, default=0.4, help="sigma of the log-normal lengths")
    add("--prefix", type=int, default=0, help="shared tokens in front of each prompt")
    add("--prefixes", type=int, default=1, help="how many different shared prefixes")
    add("--documents", type=float, default=0, help="the share of prompts that are --document tokens long")
    add("--document", type=int, default=12000, help="mean tokens of such a prompt")
    add("--turns", type=int, default=1, help="turns of a user's conversation; each resends all the earlier ones")
    add("--think", type=float, default=0, help="mean seconds a user pauses between requests")
    add("--together", action="store_true", help="users start at once, as in vllm bench serve")
    add("--lockstep", action="store_true", help="users start together, and pause together for --think")
    add("--stream", action="store_true", help="have the answers sent token by token")
    add("--ignore-eos", action="store_true", help="as benchmarks do; SGLang then plans for each whole answer")
    add("--max-tokens", type=int, help="ask for this many, and stop by chance after --output on average")
    add("--rank", type=int, help="pin every request to this data-parallel engine of vLLM")
    add("--seed", type=int, default=0)
    return parser.parse_args(words)


def sessions(words: list[str]) -> int | None:
    """What `profile --sessions` should be told of this load: its users, if they think or hold conversations."""
    o = options(words)
    users: int = o.users
    return users if users and not o.lockstep and (o.turns > 1 or o.think) else None


async def run(o: argparse.Namespace) -> None:
    rng = random.Random(o.seed)
    outcomes: Counter[str] = Counter()
    prefixes = [rng.choices(VOCABULARY, k=o.prefix) for _ in range(o.prefixes)]
    headers = {} if o.rank is None else {"X-data-parallel-rank": str(o.rank)}
    session = aiohttp.ClientSession(
        f"http://127.0.0.1:{o.port}",
        headers=headers,
        connector=aiohttp.TCPConnector(limit=2000),
        timeout=aiohttp.ClientTimeout(total=None),
    )

    def length(mean: int, spread: float = o.spread) -> int:
        return max(1, min(3 * mean, round(rng.lognormvariate(math.log(mean) - spread**2 / 2, spread))))

    async def request(history: list[int] | None = None, share: float = 1.0) -> list[int]:
        """Continues `history`, or starts a conversation. Returns the conversation so far."""
        is_document = o.documents and rng.random() < o.documents
        prompt = history or rng.choice(prefixes)
        new = length(o.document, DOCUMENT_SPREAD) if is_document else length(o.prompt)
        prompt = prompt + rng.choices(VOCABULARY, k=new)
        tokens = max(1, int(share * length(o.output)))
        body = {"prompt": prompt, "max_tokens": tokens, "ignore_eos": o.ignore_eos, "stream": o.stream}
        if o.max_tokens:
            body |= {"max_tokens": o.max_tokens, "stop_token_ids": list(TOKENS[: round(len(TOKENS) / o.output) or 1])}
        try:
            async with session.post("/v1/completions", json=body) as reply:
                await reply.read()
                outcomes[f"HTTP {reply.status}"] += 1
                if reply.status != 200:
                    await asyncio.sleep(0.5)
        except aiohttp.ClientError:
            outcomes["no answer"] += 1
            await asyncio.sleep(1)  # the server is restarting
        # The rig's answers are random, so other tokens stand in for this one.
        return prompt + rng.choices(VOCABULARY, k=tokens)

    async def user() -> None:
        # Each starts somewhere in a conversation, so that the load is steady from the start.
        turn = rng.randrange(o.turns)
        history = rng.choice(prefixes) + rng.choices(VOCABULARY, k=turn * (o.prompt + o.output))
        share = 1.0 if o.together else rng.random()  # a short first answer takes the users out of step
        await asyncio.sleep(0 if o.together else rng.uniform(0, 2 + o.think))
        while True:
            history, share, turn = await request(history, share), 1.0, turn + 1
            if turn == o.turns:
                history, turn = [], 0
            await asyncio.sleep(rng.expovariate(1 / o.think) if o.think else 0)

    async def lockstep() -> None:
        while True:
            await asyncio.gather(*(request() for _ in range(o.users)))
            await asyncio.sleep(o.think)

    async def arrivals(group: asyncio.TaskGroup) -> None:
        due = time.monotonic()
        while True:
            due += rng.gammavariate(o.burstiness, 1 / (o.rate * o.burstiness))
            await asyncio.sleep(due - time.monotonic())
            group.create_task(request())

    try:
        async with session, asyncio.timeout(o.seconds), asyncio.TaskGroup() as group:
            for task in [lockstep()] if o.lockstep else [user() for _ in range(o.users)]:
                group.create_task(task)
            if o.rate:
                group.create_task(arrivals(group))
    except TimeoutError:
        print(dict(outcomes))


if __name__ == "__main__":
    asyncio.run(run(options()))
