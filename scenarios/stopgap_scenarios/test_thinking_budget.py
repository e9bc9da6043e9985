"""A request's thinking budget binds that request, whatever else the generator has served."""

from stopgap_harness.kit import (
    Counter,
    EngineFactory,
    Record,
    Reply,
    Thinker,
    control,
    expect,
    scenario,
)


@scenario("thinking-budget-order", faulty_in=">=0.31.2,<0.32.0")
def test_budget_survives_a_plain_request(
    engine: EngineFactory, thinker: Thinker, record: Record
) -> None:
    """A request's thinking budget does not depend on the request before it."""
    control_budget_alone(engine, thinker.brief())
    expect_budget(budgeted_after_plain(engine, thinker), thinker, record)


@scenario("thinking-budget-open-prompt", faulty_in=">=0.31.2,<0.32.0")
def test_budget_with_reasoning_opened_by_the_prompt(engine: EngineFactory, record: Record) -> None:
    """The budget also survives a plain request when the prompt has already opened thinking."""
    thinker = Thinker.scripted(length=24, budget=10).opened()
    control_budget_alone(engine, thinker)
    expect_budget(budgeted_after_plain(engine, thinker), thinker, record)


@scenario("thinking-budget-long-marker", faulty_in=">=0.31.2,<0.32.0")
def test_budget_forces_every_token_of_the_marker(engine: EngineFactory, record: Record) -> None:
    """The budget also survives a plain request when the end marker has several tokens."""
    thinker = Thinker.scripted(length=24, budget=10, marker_tokens=3)
    control_budget_alone(engine, thinker)
    expect_budget(budgeted_after_plain(engine, thinker), thinker, record)


@scenario("thinking-budget-cancelled", faulty_in=">=0.31.2,<0.32.0")
def test_budget_survives_a_cancelled_request(engine: EngineFactory, record: Record) -> None:
    """A plain request that is cancelled with `remove` leaves nothing behind."""
    thinker = Thinker.scripted(length=24, budget=10)
    control_budget_alone(engine, thinker)

    used = engine(thinker.model)
    (plain,) = used.submit(thinker.request())
    used.step(5)
    control(bool(plain.tokens) and not plain.finish_reason, "the plain request is decoding")
    used.cancel(plain)

    expect_budget(used.run(thinker.request(thinker.budget)), thinker, record)


@scenario("thinking-budget-neighbour", faulty_in=">=0.31.2,<0.32.0")
def test_budget_stays_off_its_neighbour(
    engine: EngineFactory, thinker: Thinker, record: Record
) -> None:
    """After a plain request, a budget binds its own request and not the one beside it."""
    thinker = thinker.brief()
    pair = thinker.request(thinker.budget), thinker.request()
    right = [reply.reasoning_tokens for reply in engine(thinker.model).run_together(*pair)]
    control(
        right[0] == thinker.budget < right[1],
        f"on a fresh generator the budget of {thinker.budget} cuts one request short, not {right}",
    )

    used = engine(thinker.model)
    used.run(Counter.on(thinker.model).request(max_tokens=2))
    counts = [reply.reasoning_tokens for reply in used.run_together(*pair)]

    record(budget=thinker.budget, reasoning_tokens=counts[0], neighbour_reasoning_tokens=counts[1])
    expect(counts, right, "reasoning tokens of the budgeted and the plain request")


@scenario("live-processors-survive")
def test_budgets_survive_a_neighbour_leaving(engine: EngineFactory, record: Record) -> None:
    """Requests keep their budgets when a neighbour finishes or is cancelled mid-way."""
    thinker = Thinker.scripted(length=24, budget=10)
    control_budget_alone(engine, thinker)

    busy = engine(thinker.model)
    brief, first, cancelled, second = busy.submit(
        Counter.on(thinker.model).request(max_tokens=2),
        thinker.request(budget=10),
        thinker.request(),
        thinker.request(budget=15),
    )
    busy.step(7)
    control(bool(brief.finish_reason) and len(busy.live) == 3, "only the brief request has left")
    busy.cancel(cancelled)
    busy.finish()

    record(budget=10, reasoning_tokens=first.reasoning_tokens)
    expect([first.reasoning_tokens, second.reasoning_tokens], [10, 15], "reasoning tokens")


def budgeted_after_plain(engine: EngineFactory, thinker: Thinker) -> Reply:
    used = engine(thinker.model)
    used.run(Counter.on(thinker.model).request(max_tokens=2))
    return used.run(thinker.request(thinker.budget))


def control_budget_alone(engine: EngineFactory, thinker: Thinker) -> None:
    alone = engine(thinker.model).run(thinker.request(thinker.budget)).reasoning_tokens
    control(
        alone == thinker.budget,
        f"alone, a budget of {thinker.budget} gives that many reasoning tokens, not {alone}",
    )


def expect_budget(reply: Reply, thinker: Thinker, record: Record) -> None:
    record(budget=thinker.budget, reasoning_tokens=reply.reasoning_tokens)
    expect(reply.reasoning_tokens, thinker.budget, "reasoning tokens")
