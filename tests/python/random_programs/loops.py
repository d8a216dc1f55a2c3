"""The loop that coremltools writes for a GRU."""

from .builder import Value


def gru_step(b, xs, counter, history):
    """The body, which gives the next counter and history."""
    state = [*history.shape[1:]]

    def row_of(tensor):
        row = b.op("gather", [1, *tensor.shape[1:]], x=tensor, indices=counter, axis=0)
        return b.op("squeeze", tensor.shape[1:], x=row, axes=[0])

    def layer(x):
        weight = b.weight([state[1], x.shape[1]], x.shape[1] ** -0.5)
        return b.op("linear", state, x=x, weight=weight, bias=b.usually(b.weight([state[1]]), None))

    x, h = row_of(xs), row_of(history)
    reset, update = (b.same("sigmoid", b.same("add", layer(x), y=layer(h))) for _ in range(2))
    candidate = b.same(b.usually("tanh", "sigmoid"), b.same("add", layer(x), y=b.same("mul", reset, y=layer(h))))
    fresh = b.same("mul", b.op("sub", state, x=b.usually(1.0, 0.5), y=update), y=candidate)
    blend = b.same("add", fresh, y=b.same("mul", b.usually(update, reset), y=h))
    following = b.same("add", counter, y=1)
    row = b.op("expand_dims", [1, *state], x=blend, axes=[0])
    mode = b.usually("add", "update")
    return following, b.op("scatter", history.shape, data=history, indices=following, updates=row, mode=mode)


def gru_loop(b, xs):
    if xs.rank != 3:
        return None
    start = b.weight([xs.shape[0] + 1, xs.shape[1], 8])
    name, outer_values = f"loop{len(b.lines)}", list(b.values)

    def variables(role):
        pair = Value(f"{name}_{role}_count", (1,), "int32"), Value(f"{name}_{role}", start.shape, b.float)
        return pair, ", ".join(f"{b.type_of(value)} {value.name}" for value in pair)

    (_, result), declared = variables("result")
    (counter, _), tested = variables("tested")
    b.lines.append(f"{declared} = while_loop(loop_vars = {b.literal(([0], start))}) ({tested}) {{")
    goes_on = b.op("less", [1], "bool", x=counter, y=[b.usually(xs.shape[0], xs.shape[0] - 1)])
    (counter, history), carried = variables("carried")
    b.lines.append(f"}} -> ({goes_on.name}) ({carried}) {{")
    b.lines.append(f"}} -> {b.literal(gru_step(b, xs, counter, history))};")
    b.values = [*outer_values, result]
    return result
