//! A write belongs to the run and the plan that started its work, however late it is made.

use std::collections::BTreeSet;

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use serde_json::json;

use crate::support::{Client, Home, Reply, assert_contains, eventually};

/// Each `via_…` hands the coroutine function `work` over, and returns something to await.
const WAYS: &str = "
import queue, threading
from concurrent.futures import Future, ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
executor, pool, far_loop = ThreadPoolExecutor(8), ThreadPool(4), asyncio.new_event_loop()
threading.Thread(target=far_loop.run_forever, daemon=True).start()
def settling(work):
    future = Future()
    future.set_running_or_notify_cancel()
    def run(*_):
        try: future.set_result(asyncio.run(work()))
        except BaseException as error: future.set_exception(error)
    return run, future
def via_task(work): return asyncio.create_task(work())
def via_to_thread(work):
    run, future = settling(work)
    asyncio.get_running_loop().run_in_executor(None, run)
    return future
def via_thread(work):
    run, future = settling(work)
    threading.Thread(target=run).start()
    return future
def via_subclass(work):
    run, future = settling(work)
    type('Worker', (threading.Thread,), {'run': run})().start()
    return future
def via_executor(work):
    run, future = settling(work)
    executor.submit(run)
    return future
def via_callback(work):
    run, future = settling(work)
    first = Future()
    first.add_done_callback(run)
    executor.submit(first.set_result, None)
    return future
def via_pool(work):
    run, future = settling(work)
    pool.map_async(run, [0])
    return future
def via_far_loop(work): return asyncio.run_coroutine_threadsafe(work(), far_loop)
WAYS = [via_task, via_to_thread, via_thread, via_subclass, via_executor, via_callback, via_pool, via_far_loop]
async def outcomes(handles):
    done = await asyncio.gather(*map(asyncio.wrap_future, handles), return_exceptions=True)
    return sorted({str(it).splitlines()[0] if isinstance(it, BaseException) else 'done' for it in done})
def write_when(event, id):
    async def work():
        while not event.is_set(): await asyncio.sleep(0.005)
        await mcp_stub.write(id=id)
    return work
go = threading.Event()
";

fn start(home: &Home) -> Client {
    let mut client = home.start();
    client.ok(WAYS);
    client
}

#[test]
fn a_block_that_raises_sends_nothing_of_the_tasks_that_go_on() {
    let home = Home::with_stub();
    let code = "
async def tidy(n):
    row = (await mcp_stub.echo(**({} if n == 5 else {'id': n}))).data
    await mcp_stub.write(id=row['id'])
try:
    with runtime.plan(): await asyncio.gather(*(tasks := [asyncio.create_task(tidy(n)) for n in range(60)]))
except KeyError: await asyncio.wait(tasks)
";
    home.start().ok(code);
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

#[test]
fn work_that_began_in_a_block_is_recorded_while_it_lasts_and_refused_afterwards() {
    let home = Home::with_stub();
    let mut client = start(&home);
    let inside = "with runtime.plan() as plan:\n  go.set(); await outcomes([way(write_when(go, 1)) for way in WAYS])\nplan";
    assert_contains(&client.ok(inside), "8 writes, none sent");
    let after = "go.clear()\nwith runtime.plan(): late = [way(write_when(go, 2)) for way in WAYS]\ngo.set(); await outcomes(late)";
    let reply = client.run(after);
    assert_eq!(
        reply.fields["stdout"],
        json!(["['this call belongs to a plan whose block has ended, so it was not sent']"])
    );
    assert_contains(&reply.notes(), "stub.write came after the block of plan 2 had ended");
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

#[test]
fn a_coroutine_that_a_block_made_and_did_not_await_sends_nothing_later() {
    let home = Home::with_stub();
    let mut client = start(&home);
    client.ok("go.set()
async def through(way): await asyncio.wrap_future(way(write_when(go, 1)))
with runtime.plan(): direct, nested = write_when(go, 1)(), [through(way) for way in WAYS]");
    let text = client.ok("print(await outcomes(map(asyncio.create_task, nested)))
try: await direct
except runtime.MCPError: await mcp_stub.write(id='own')");
    assert_contains(
        &text,
        "['this call belongs to a plan whose block has ended, so it was not sent']",
    );
    assert_eq!(home.journal("stub", "write"), ["own"]);
}

#[test]
fn work_that_began_outside_a_block_is_not_taken_into_its_plan() {
    let home = Home::with_stub();
    let code = "early = [way(write_when(go, 1)) for way in WAYS]\nwith runtime.plan() as plan: go.set(); await outcomes(early)\nplan";
    assert_contains(&start(&home).ok(code), "0 writes, none sent");
    assert_eq!(home.journal("stub", "write").len(), 8);
}

#[test]
fn tasks_side_by_side_record_plans_of_their_own() {
    let home = Home::with_stub();
    let code = "
async def record(ids):
    with runtime.plan() as plan:
        for id in ids: await mcp_stub.write(id=id)
    return plan
first, second = await asyncio.gather(record([1, 2]), record([3, 4, 5]))
with runtime.plan():
    try: await first.apply()
    except runtime.MCPError as error: print(error)
_ = await second.apply()
";
    assert_contains(&home.start().ok(code), "this code began in the block of plan 3");
    assert_eq!(home.journal("stub", "write"), ["3", "4", "5"]);
}

#[test]
fn an_older_worker_that_a_block_feeds_through_a_queue_sends_nothing() {
    let home = Home::with_stub();
    let code = "
async def serve(get):
    while (id := await get()) is not None: await mcp_stub.write(id=id)
for kind in (asyncio.Queue, asyncio.PriorityQueue, queue.Queue, queue.SimpleQueue):
    jobs = kind()
    async def get(): return await asyncio.wait_for(jobs.get(), 60) if isinstance(jobs, asyncio.Queue) else jobs.get()
    worker = (via_task if isinstance(jobs, asyncio.Queue) else via_thread)(lambda: serve(get))
    with runtime.plan() as plan:
        jobs.put_nowait(kind.__name__)
        while not plan.writes(): await asyncio.sleep(0.005)
    jobs.put_nowait('late')
    print(*await outcomes([worker]))
await mcp_stub.write(id='own')
";
    let reply = start(&home).run(code);
    let refusal = "this call belongs to a plan whose block has ended, so it was not sent";
    assert_eq!(reply.fields["stdout"].as_array().unwrap()[..4], [refusal; 4]);
    assert_eq!(home.journal("stub", "write"), ["own"]);
}

#[test]
fn work_that_an_earlier_run_left_behind_may_read_but_not_write() {
    let home = Home::with_stub();
    let mut client = start(&home);
    client.ok("left = [way(write_when(go, 1)) for way in WAYS]; await asyncio.sleep(0)");
    let reply = client.run("go.set(); await outcomes(left)");
    let refusal =
        "stub.write was not sent: it comes from a task or thread that an earlier run left behind";
    assert_eq!(reply.fields["stdout"], json!([format!("['{refusal}']")]));
    assert_contains(&reply.notes(), refusal);

    client.ok("with runtime.plan() as plan: await mcp_stub.write(id=2)
go.clear()
async def later():
    while not go.is_set(): await asyncio.sleep(0.005)
    print((await mcp_stub.echo(n=7)).data)
    await plan.apply()
left = [via_thread(later)]");
    let text = client.ok("go.set(); await outcomes(left)");
    assert_contains(&text, "{'n': 7}\n['the rest of plan 1 was not sent: it comes from a task");
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

#[test]
fn work_that_a_later_run_gives_to_a_lasting_pool_goes_through_and_is_counted() {
    let home = Home::with_stub();
    let mut client = start(&home);
    // The pools' threads are started by another run, and inside a block.
    client.ok("go.set()\nwith runtime.plan(): await outcomes([way(write_when(go, 1)) for way in WAYS * 8])");
    let silent = client.ok("_ = await outcomes([way(write_when(go, 2)) for way in WAYS])");
    assert_eq!(silent, "Success (no output)\nwrites: stub.write: 8 completed");
    let printing = client.run("await outcomes([way(write_when(go, 2)) for way in WAYS])");
    assert_eq!((&*printing.text, counted(&printing, "writes")), ("['done']", (8, 8)));
    assert_eq!(home.journal("stub", "write"), ["2"; 16]);
}

#[test]
fn a_write_whose_owner_cannot_be_told_is_refused() {
    let home = Home::with_stub();
    let code = "import _thread\ngo.set(); run, future = settling(write_when(go, 1))\n_thread.start_new_thread(run, ())\nawait outcomes([future])";
    assert_contains(&start(&home).ok(code), "the run that started its code cannot be told");
    assert_eq!(home.journal("stub", "write"), [""; 0]);
}

/// The least and the most writes that the server may have received, going by the reply.
fn counted(reply: &Reply, field: &str) -> (usize, usize) {
    let count = |kind: &str| reply.fields[field][0][kind].as_u64().unwrap_or(0) as usize;
    (count("completed"), count("completed") + count("inFlight"))
}

/// Every write's ID is `RUN:PLACE:N`, where the place is `free`, `applied` or `unapplied`.
const RANDOM_RUN: &str = "
import itertools, random, time
async def scatter(rng, label, depth, ids=itertools.count()):
    async def work(rng):
        for _ in range(rng.randrange(1, 4)):
            await asyncio.sleep(rng.choice([0, 0, 0.002, 0.03]))
            if rng.random() < 0.3: await mcp_stub.echo()
            if rng.random() < 0.05: raise KeyError
            await mcp_stub.write(id=f'{label}:{next(ids)}')
        if depth and rng.random() < 0.4: await scatter(rng, label, depth - 1)
    # A pool's worker must not wait for work that is queued behind it.
    ways = WAYS if depth else [via_task, via_thread]
    handles = [rng.choice(ways)(lambda seed=rng.random(): work(random.Random(seed))) for _ in range(rng.randrange(1, 6))]
    await asyncio.gather(*(asyncio.wrap_future(it) for it in handles if rng.random() < 0.7))
async def random_run(seed):
    rng = random.Random(seed)
    for _ in range(rng.randrange(1, 4)):
        place = rng.choice(['free', 'applied', 'unapplied'])
        try:
            if place == 'free':
                await scatter(rng, f'{seed}:free', 1)
                continue
            with runtime.plan() as plan: await scatter(rng, f'{seed}:{place}', 1)
            if place == 'applied': await plan.apply(check=False)
        except KeyError:
            if rng.random() < 0.5: raise
";

#[test]
fn random_runs_send_only_free_or_applied_writes_and_count_each_in_a_reply() {
    let home = Home::with_concurrent_stub(16);
    let mut client = start(&home);
    client.ok(RANDOM_RUN);
    let mut rng = TestRng::from_seed(RngAlgorithm::ChaCha, &[24; 32]);
    let received = |run: usize| {
        let ids = home.journal("stub", "write");
        ids.iter().filter(|id| id.starts_with(&format!("{run}:"))).count()
    };
    // Code that takes over a second to stop, as it can on a busy machine, is killed with its session.
    // The counts of its writes must hold all the same.
    let restore = |client: &mut Client| {
        if client.ok("'random_run' in globals()").starts_with("False") {
            client.ok(&format!("{WAYS}{RANDOM_RUN}"));
        }
    };
    let mut counts = Vec::new();
    let mut endings = BTreeSet::new();
    for run in 0..60 {
        let reply = match rng.next_u32() % 12 {
            // The timeout comes in the middle of a late wave of work.
            0 => {
                let code = format!("time.sleep(0.95); await random_run({run}); time.sleep(9)");
                client.call(json!({"code": code, "timeout": 1}))
            }
            1 | 2 => {
                let code = format!(
                    "await mcp_stub.write(id='{run}:free:first')\nawait random_run({run}); await asyncio.sleep(60)"
                );
                let id = client.begin(json!({"code": code}));
                eventually("the run has begun to write", || received(run) > 0);
                client.cancel(id);
                endings.insert("cancelled".to_owned());
                counts.push(counted(&client.run("pass"), "earlierWrites"));
                restore(&mut client);
                continue;
            }
            _ => client.run(&format!("await random_run({run})")),
        };
        endings.insert(reply.status().to_owned());
        counts.push(counted(&reply, "writes"));
        if reply.status() == "timeout" {
            restore(&mut client);
        }
    }
    // Whatever is left over gets its chance to write.
    client.ok("await asyncio.sleep(0.3); executor.shutdown(); pool.close(); pool.join()");
    client.finish();

    assert_eq!(Vec::from_iter(endings), ["cancelled", "error", "success", "timeout"]);
    let ids = home.journal("stub", "write");
    let places = BTreeSet::from_iter(ids.iter().map(|id| id.split(':').nth(1).unwrap()));
    assert_eq!(Vec::from_iter(places), ["applied", "free"]);
    assert_eq!(BTreeSet::from_iter(&ids).len(), ids.len(), "a write was repeated");
    for (run, (least, most)) in counts.into_iter().enumerate() {
        assert!((least..=most).contains(&received(run)), "run {run}: {} of {least}", received(run));
    }
}
