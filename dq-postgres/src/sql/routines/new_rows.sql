(
    -- What follows `INSERT INTO messages` wherever a put may have rows in lines.
    topic, id, stamp, due, batch, state, body, group_name, priority, place_due, place_sequence, line_key)
SELECT in_topic, p.id, p.stamp, @schema@.stored_due(@schema@.resolve(now_us, p.is_delay, p.micros), p.priority),
       @schema@.batch_of(now_us, p.n), p.state, p.body, p.group_name, p.priority,
       @schema@.place_part(p.priority, p.place_due, @schema@.resolve(now_us, p.is_delay, p.micros)),
       @schema@.place_part(p.priority, p.place_sequence, sequence_base + p.n),
       CASE WHEN p.priority IS NOT NULL THEN @schema@.line_key(
           in_topic, p.group_name, p.priority, coalesce(p.place_due, @schema@.resolve(now_us, p.is_delay, p.micros)),
           coalesce(p.place_sequence, sequence_base + p.n)) END
FROM unnest(ids, stamps, delayed, times, states, bodies, group_names, priorities, place_dues, place_sequences)
    WITH ORDINALITY AS p (id, stamp, is_delay, micros, state, body, group_name, priority, place_due, place_sequence, n)
