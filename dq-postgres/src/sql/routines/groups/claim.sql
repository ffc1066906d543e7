-- Claims on a marked topic. They run one at a time, under the topic's lock.

-- Takes records from the lines of one class whose turns are due, oldest turn first, until `room` or `bytes` is used up.
--
-- Each round visits some lines. It gives them one record each while further turns may be due, and otherwise equal
-- shares. A line that it has visited gets one new turn, behind those that are due, or falls asleep. After 5,000 visits
-- it stops with `is_cut_short`, so that many spare turns don't make one long call.
CREATE OR REPLACE FUNCTION @schema@.take_turns(
    now_us bigint, in_class integer, limits @schema@.limits, totals @schema@.totals, in_token bigint, until bigint,
    INOUT room bigint, INOUT bytes bigint, OUT packed bytea, OUT is_cut_short boolean
) LANGUAGE plpgsql AS $$
DECLARE
    -- A rollback wakes nobody, so a line whose head is locked is looked at again after this long.
    retry_us CONSTANT bigint := 50000;
    p integer := (in_class + 1) / 2;
    class_hash bigint := @schema@.class_hash(totals.topic, in_class);
    wanted bigint := room + 1;
    visited integer := 0;
    names text[];
    first_writes bigint[];
    is_last boolean; -- the scan has reached every turn that is due
    lines_left integer;
    most bigint; -- that one line may give in this round
    line record;
    share bigint;
    n integer;
    is_locked boolean; -- by someone else
    booked bigint;
    turn_at bigint;
    taken tid[];
    used_turns tid[];
    visits @schema@.visit[];
    has_turns boolean;
    has_due_turns boolean;
    new_groups integer;
BEGIN
    packed := '';
    LOOP
        SELECT array_agg(group_name), array_agg(written_at), sum(turns) < wanted, count(*)
        INTO names, first_writes, is_last, lines_left FROM (
            SELECT group_name, min(written_at) AS written_at, count(*) AS turns FROM (
                SELECT group_name, at, written_at FROM @schema@.turns
                WHERE @schema@.class_hash(topic, class) = class_hash AND class = in_class AND topic = totals.topic
                    AND at >= 0 AND at <= now_us
                    AND (at, written_at) >= (totals.mark_ats[in_class], totals.mark_writes[in_class])
                ORDER BY at, written_at LIMIT wanted
            ) AS due_turns GROUP BY group_name ORDER BY min(at), min(written_at)
        ) AS lines;
        EXIT WHEN lines_left = 0;

        most := CASE WHEN is_last OR in_class % 2 = 0 THEN (room + lines_left - 1) / lines_left ELSE 1 END;
        taken := '{}';
        used_turns := '{}';
        visits := '{}';
        has_turns := false;
        has_due_turns := false;
        new_groups := 0;
        -- It reads one head more than the line may give, to learn what comes next.
        FOR line IN
            SELECT l.name, g.tid AS group_row, g.booked_until, g.throttled_until, free.*, turns.tids AS turns, heads.*,
                   ARRAY(SELECT ctid FROM @schema@.messages WHERE ctid = ANY (heads.tids[:least(free.allowed, heads.due)])
                         FOR UPDATE SKIP LOCKED) AS held
            FROM unnest(names, first_writes) AS l (name, first_write)
            LEFT JOIN LATERAL (
                SELECT ctid AS tid, running, booked_until, throttled_until, concurrency, is_paused, rate,
                       floor_dues[p] AS floor_due, floor_sequences[p] AS floor_sequence, horizons[p] AS horizon
                FROM @schema@.groups WHERE topic = totals.topic AND name = l.name ORDER BY era DESC LIMIT 1
            ) AS g ON true,
            LATERAL (
                SELECT rate, permits,
                       greatest(least(most, permits, @schema@.allowance(now_us, g.booked_until, g.throttled_until, rate)), 0)
                           AS allowed
                FROM (
                    SELECT CASE WHEN l.name <> '' THEN coalesce(g.rate, limits.group_rate) END AS rate, CASE
                        WHEN g.is_paused THEN 0
                        WHEN l.name = '' THEN NULL
                        WHEN limits.ordered THEN 1
                        ELSE coalesce(g.concurrency, limits.group_concurrency)
                    END - coalesce(g.running, 0) AS permits
                ) AS effective OFFSET 0
            ) AS free,
            LATERAL (
                SELECT array_agg(ctid) AS tids, least(min(floor_due), g.floor_due) AS floor_due,
                       least(min(floor_sequence), g.floor_sequence) AS floor_sequence
                FROM @schema@.turns
                WHERE @schema@.line_hash(@schema@.class_hash(topic, class), group_name)
                        = @schema@.line_hash(class_hash, l.name)
                    AND group_name = l.name AND topic = totals.topic AND class = in_class
                    AND written_at >= least(coalesce(g.horizon, 0), totals.horizon, l.first_write)
            ) AS turns,
            LATERAL (
                SELECT count(*) FILTER (WHERE due <= now_us / 1000) AS due,
                       array_agg(tid) AS tids, array_agg(size) AS sizes, array_agg(due) AS dues,
                       array_agg(place_due) AS place_dues, array_agg(place_sequence) AS place_sequences
                FROM (
                    SELECT ctid AS tid, due - @in_line@ AS due, place_due, place_sequence,
                           octet_length(body) + octet_length(state) AS size
                    FROM @schema@.messages
                    WHERE line_key >= @schema@.line_key(totals.topic, l.name, p, turns.floor_due, turns.floor_sequence)
                        AND line_key < @schema@.line_start(totals.topic, l.name, p + 1) AND lease_end IS NULL
                    ORDER BY line_key LIMIT free.allowed + 1
                ) AS head
            ) AS heads
        LOOP
            share := least(line.allowed, greatest(room / lines_left, 1));
            n := 0;
            is_locked := false;
            WHILE n < share AND bytes > 0 AND line.dues[n + 1] * 1000 <= now_us LOOP
                is_locked := line.tids[n + 1] IS DISTINCT FROM line.held[n + 1] AND line.tids[n + 1] <> ALL (line.held);
                EXIT WHEN is_locked;
                n := n + 1;
                taken := taken || line.tids[n];
                bytes := bytes - line.sizes[n];
            END LOOP;
            booked := @schema@.book(now_us, line.booked_until, line.rate, n);

            IF line.tids[n + 1] IS NULL OR (line.permits <= n AND line.dues[n + 1] * 1000 <= now_us) THEN
                turn_at := NULL; -- the line is empty, or falls asleep
            ELSE
                turn_at := greatest(
                    now_us + CASE WHEN is_locked THEN retry_us ELSE 0 END,
                    line.dues[n + 1] * 1000, @schema@.opens_at(booked, line.throttled_until, line.rate));
                has_turns := true;
                has_due_turns := has_due_turns OR turn_at = now_us;
            END IF;
            visits := visits || ROW(
                line.name, line.group_row, n, booked, turn_at, line.place_dues[n + 1], line.place_sequences[n + 1]
            )::@schema@.visit;
            used_turns := used_turns || line.turns;
            IF line.group_row IS NULL THEN
                new_groups := new_groups + 1;
            END IF;
            room := room - n;
            lines_left := lines_left - 1;
            EXIT WHEN room = 0 OR bytes <= 0;
        END LOOP;

        DELETE FROM @schema@.turns WHERE ctid = ANY (used_turns);
        IF has_turns THEN
            INSERT INTO @schema@.turns (topic, group_name, class, written_at, at, floor_due, floor_sequence)
            SELECT totals.topic, v.name, in_class, now_us, v.turn_at, v.floor_due, v.floor_sequence
            FROM unnest(visits) AS v WHERE v.turn_at IS NOT NULL;
        END IF;
        IF new_groups < cardinality(visits) THEN
            UPDATE @schema@.groups AS g
            SET era = @schema@.next_era(era, now_us), visited_at = now_us, running = running + v.taken,
                booked_until = v.booked_until, horizons[p] = totals.horizon,
                floor_dues[p] = CASE WHEN v.turn_at IS NULL THEN v.floor_due END,
                floor_sequences[p] = CASE WHEN v.turn_at IS NULL THEN v.floor_sequence END
            FROM unnest(visits) AS v WHERE g.ctid = v.group_row;
        END IF;
        IF new_groups > 0 THEN
            INSERT INTO @schema@.groups (
                topic, name, era, visited_at, sweep_at, running, booked_until, horizons[p], floor_dues[p], floor_sequences[p])
            SELECT totals.topic, v.name, now_us, now_us, now_us + @linger_us@, v.taken, v.booked_until, totals.horizon,
                   CASE WHEN v.turn_at IS NULL THEN v.floor_due END,
                   CASE WHEN v.turn_at IS NULL THEN v.floor_sequence END
            FROM unnest(visits) AS v WHERE v.group_row IS NULL AND v.taken > 0;
        END IF;
        IF taken <> '{}' THEN
            packed := packed || @schema@.lease_in_order(taken, in_token, until, true);
        END IF;

        EXIT WHEN room = 0 OR bytes <= 0 OR (is_last AND NOT has_due_turns);
        visited := visited + cardinality(visits);
        is_cut_short := visited >= 5000;
        EXIT WHEN is_cut_short;
        wanted := greatest(least(wanted * 4, 1000), room + 1);
    END LOOP;
END $$;

-- Takes plain records that are due, from a position on, until `room` or `bytes` is used up.
CREATE OR REPLACE FUNCTION @schema@.take_plain(
    now_ms bigint, in_topic text, since bigint, since_batch integer, in_token bigint, until bigint, with_permits boolean,
    INOUT room bigint, INOUT bytes bigint, OUT packed bytea, OUT is_cut_short boolean
) LANGUAGE plpgsql AS $$
DECLARE
    taken tid[];
    size bigint;
BEGIN
    -- `claim_records` explains the OR.
    SELECT array_agg(ctid), sum(locked.size) INTO taken, size FROM (
        SELECT ctid, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE topic = in_topic AND (due > 0 OR due = 0) AND (due, batch) >= (since, since_batch) AND due <= now_ms
            AND coalesce(lease_end, 0) <= now_ms
        ORDER BY due, batch LIMIT room FOR UPDATE SKIP LOCKED
    ) AS locked;
    packed := '';
    IF taken IS NOT NULL THEN
        IF size >= bytes THEN
            taken := (@schema@.fit(taken, bytes)).taken;
        END IF;
        packed := @schema@.lease_in_order(taken, in_token, until, with_permits);
        room := room - cardinality(taken);
        bytes := bytes - size;
    END IF;
END $$;

-- Takes a node's assignments, which bring their permits along.
CREATE OR REPLACE FUNCTION @schema@.take_assigned(
    now_ms bigint, in_topic text, in_node text, in_token bigint, until bigint,
    INOUT room bigint, INOUT bytes bigint, OUT packed bytea
) LANGUAGE plpgsql AS $$
DECLARE
    taken tid[];
    size bigint;
BEGIN
    SELECT array_agg(ctid), sum(locked.size) INTO taken, size FROM (
        SELECT ctid, octet_length(body) + octet_length(state) AS size FROM @schema@.messages
        WHERE topic = in_topic AND assignee = in_node AND assigned_until > now_ms
        ORDER BY assigned_until LIMIT room FOR UPDATE SKIP LOCKED
    ) AS locked;
    IF taken IS NOT NULL THEN
        IF size >= bytes THEN
            taken := (@schema@.fit(taken, bytes)).taken;
        END IF;
        UPDATE @schema@.permits SET token = in_token, lease_end = until WHERE ctid = ANY (ARRAY(
            SELECT @schema@.find_assigned_permit(in_topic, id) FROM @schema@.messages WHERE ctid = ANY (taken)));
        packed := @schema@.lease_in_order(taken, in_token, until, false);
        room := room - cardinality(taken);
        bytes := bytes - size;
    END IF;
END $$;

-- The work of `claim_records` on a marked topic. `assignee` is the claiming node, if it has assignments.
CREATE OR REPLACE FUNCTION @schema@.claim_in_turn(
    in_topic text, assignee text, in_token bigint, room bigint, bytes bigint, lease_us bigint, only_assigned boolean,
    is_paused boolean, INOUT mark bigint, INOUT tiebreak integer, INOUT lacks_limits boolean,
    OUT now_us bigint, OUT is_full boolean, OUT next_due bigint, OUT assigned bytea, OUT fallen_due bytea,
    OUT has_limits boolean
) LANGUAGE plpgsql AS $$
DECLARE
    limits @schema@.limits;
    totals @schema@.totals;
    concurrency bigint;
    rate @schema@.rate;
    now_ms bigint;
    until bigint;
    ended record;
    plain record;
    firsts record;
    got record;
    allowed bigint; -- how many more the claim and the total limits allow
    admitted bigint;
    taken bigint;
    quota bigint;
    class integer;
    has_groups boolean;
    has_others boolean;
    has_read_plain boolean;
    has_read_turns boolean;
    ready bigint;
    patient_ms bigint; -- as in `claim_records`, a locked plain record that was due before this is left to the safety poll
    done boolean;
BEGIN
    now_us := @schema@.lock_topic(in_topic);
    now_ms := now_us / 1000;
    patient_ms := now_ms - 250;
    until := @schema@.resolve(now_us, true, lease_us);
    limits := @schema@.load_limits(in_topic);
    has_limits := limits.topic IS NOT NULL;
    lacks_limits := lacks_limits AND NOT @schema@.is_declared(limits);
    is_full := false;
    IF is_paused OR lacks_limits THEN
        RETURN;
    END IF;
    concurrency := coalesce(limits.override_concurrency, limits.total_concurrency);
    rate := coalesce(limits.override_rate, limits.total_rate);
    totals := @schema@.load_totals(in_topic);
    bytes := greatest(bytes, 1);

    -- state.sql explains horizons. An id above this transaction's own comes from another server, before a restore.
    IF totals.next_horizon_xid < pg_snapshot_xmin(pg_current_snapshot()) OR totals.next_horizon_xid > pg_current_xact_id()
        OR totals.next_horizon > now_us
    THEN
        totals.horizon := CASE WHEN totals.next_horizon <= now_us THEN totals.next_horizon ELSE 0 END;
        totals.next_horizon := now_us;
        totals.next_horizon_xid := pg_current_xact_id();
    END IF;

    IF totals.running > 0 THEN
        IF totals.first_end <= now_ms OR EXISTS (SELECT FROM @schema@.permits WHERE topic = in_topic AND lease_end = 0) THEN
            ended := @schema@.free_ended_permits(now_us, in_topic, totals.first_end);
            totals.first_end := ended.first_end;
            totals.running := totals.running - ended.freed;
            IF ended.plain_due <= mark THEN
                mark := ended.plain_due;
                tiebreak := 0;
            END IF;
        END IF;
    END IF;

    IF assignee IS NOT NULL THEN
        got := @schema@.take_assigned(now_ms, in_topic, assignee, in_token, until, room, bytes);
        room := got.room;
        bytes := got.bytes;
        assigned := got.packed;
        totals.first_end := least(totals.first_end, until);
    END IF;
    is_full := room = 0 OR bytes <= 0;
    IF only_assigned OR is_full THEN
        done := @schema@.save_totals(now_us, totals);
        RETURN;
    END IF;

    IF mark > now_ms THEN
        mark := now_ms + 1;
        tiebreak := 0;
    END IF;
    plain := @schema@.find_free(now_ms, in_topic, mark, tiebreak, @in_line@ - 1, patient_ms, NULL);
    firsts := @schema@.first_turns(in_topic, totals.mark_ats, totals.mark_writes);
    allowed := greatest(0, least(
        room, concurrency - totals.running, @schema@.allowance(now_us, totals.booked_until, totals.throttled_until, rate)));
    admitted := 0;
    fallen_due := '';

    -- In each priority, records without a group get up to half, then groups the rest, then the former what is left.
    <<priorities>>
    FOR p IN 1 .. 3 LOOP
        has_groups := firsts.ats[p * 2 - 1] <= now_us;
        has_others := CASE p WHEN 2 THEN plain.free_due <= now_ms ELSE firsts.ats[p * 2] <= now_us END;
        CONTINUE WHEN (has_groups OR has_others) IS NOT TRUE;
        FOR part IN 1 .. 3 LOOP
            EXIT priorities WHEN allowed = 0 OR bytes <= 0;
            CONTINUE WHEN NOT coalesce(CASE part WHEN 1 THEN has_groups AND has_others WHEN 2 THEN has_groups
                                                 ELSE has_others END, false);
            quota := allowed;
            IF part = 1 THEN
                quota := (allowed + 1 - (totals.groups_first >> p & 1)) / 2;
                totals.groups_first := totals.groups_first # ((allowed % 2)::integer << p);
                CONTINUE WHEN quota = 0;
            END IF;
            class := p * 2 - (part = 2)::integer;
            IF class = 4 THEN
                got := @schema@.take_plain(
                    now_ms, in_topic, plain.free_due, plain.free_batch, in_token, until, concurrency IS NOT NULL,
                    quota, bytes);
                has_read_plain := true;
            ELSE
                got := @schema@.take_turns(now_us, class, limits, totals, in_token, until, quota, bytes);
                has_read_turns := true;
            END IF;
            taken := quota - got.room;
            IF taken > 0 AND (class <> 4 OR concurrency IS NOT NULL) THEN
                totals.running := totals.running + taken;
                totals.first_end := least(totals.first_end, until);
            END IF;
            fallen_due := fallen_due || got.packed;
            bytes := got.bytes;
            allowed := allowed - taken;
            admitted := admitted + taken;
            EXIT priorities WHEN got.is_cut_short;
        END LOOP;
    END LOOP;
    totals.booked_until := @schema@.book(now_us, totals.booked_until, rate, admitted);
    is_full := admitted = room OR bytes <= 0;

    IF has_read_plain THEN
        plain := @schema@.find_free(now_ms, in_topic, mark, tiebreak, @in_line@ - 1, patient_ms, NULL);
    END IF;
    mark := least(plain.free_due, now_ms);
    tiebreak := CASE WHEN plain.free_due <= now_ms THEN plain.free_batch ELSE 0 END;
    IF has_read_turns THEN
        firsts := @schema@.first_turns(in_topic, totals.mark_ats, totals.mark_writes);
    END IF;
    FOR c IN 1 .. 6 LOOP
        totals.mark_ats[c] := least(firsts.ats[c], totals.horizon);
        totals.mark_writes[c] := CASE WHEN firsts.ats[c] < totals.horizon THEN firsts.writes[c] ELSE 0 END;
    END LOOP;
    done := @schema@.save_totals(now_us, totals);

    -- A plain record that is due and was left although there was room is locked. So is the record of an ended permit.
    ready := plain.free_due;
    IF ready <= now_ms AND allowed > 0 AND NOT is_full THEN
        ready := least((@schema@.find_free(now_ms, in_topic, now_ms + 1, 0, now_ms + 10, 0, NULL)).free_due, now_ms + 10);
    END IF;
    ready := least(ready * 1000, firsts.earliest);
    IF ready IS NOT NULL AND (totals.running >= concurrency) IS NOT TRUE THEN
        ready := greatest(ready, now_us + 1, @schema@.opens_at(totals.booked_until, totals.throttled_until, rate));
        next_due := (ready + 999) / 1000;
    END IF;
    IF totals.running > 0 THEN
        next_due := least(next_due, CASE WHEN totals.first_end <= now_ms THEN now_ms + 50 ELSE totals.first_end END);
    END IF;
END $$;
