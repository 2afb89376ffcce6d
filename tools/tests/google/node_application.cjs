// A task list on @google-cloud/datastore. check_clients.py runs it before and after a restart.

const assert = require("node:assert/strict");

assert(process.env.KINDRED_ISOLATED, "run this through check_clients.py");
const { Datastore, PropertyFilter, or } = require("@google-cloud/datastore");

const [TASKS, WORKERS, INCREMENTS, ABORTED, ALREADY_EXISTS] = [620, 6, 10, 10, 6];
const datastore = new Datastore({ namespace: "tasks" });
const list = datastore.key(["List", "chores"]);
const range = (count) => [...Array(count).keys()];
const numbers = (tasks) => tasks.map((task) => task.number);
const tasks = () => datastore.createQuery("Task");

function task(number) {
  const place = datastore.geoPoint({ latitude: 59.9, longitude: 10.7 });
  const due = new Date(Date.UTC(2026, 0, 1, number));
  return { number, due, place, isDone: number % 2 === 1, notes: "x".repeat(2000), steps: [{ n: 1 }] };
}

async function increment() {
  for (;;) {
    const transaction = datastore.transaction();
    await transaction.run();
    const [data] = await transaction.get(list);
    transaction.update({ key: list, data: { ...data, edits: data.edits + 1 } });
    try {
      return await transaction.commit();
    } catch (error) {
      if (error.code !== ABORTED) throw error;
    }
  }
}

// They share one connection, and only some are read at a time.
function saveLargeFilesAtOnce() {
  const file = () => ({
    key: datastore.key("File"),
    data: { bytes: Buffer.alloc(1_000_000) },
    excludeFromIndexes: ["bytes"],
  });
  return Promise.all(range(8).map(() => datastore.save([file(), file(), file()])));
}

async function fill() {
  const entities = range(TASKS).map((number) => ({
    key: datastore.key(["List", "chores", "Task"]),
    data: task(number),
    excludeFromIndexes: ["notes"],
  }));
  await datastore.save(entities);
  assert.equal(new Set(entities.map((entity) => entity.key.id)).size, TASKS);
  await saveLargeFilesAtOnce();
  const [, { endCursor }] = await tasks().order("number").limit(7).run();
  await datastore.insert({ key: list, data: { edits: 0, bookmark: endCursor } });
  await Promise.all(
    range(WORKERS).map(async () => {
      for (const _ of range(INCREMENTS)) await increment();
    }),
  );
}

async function check() {
  const [{ edits, bookmark }] = await datastore.get(list);
  assert.equal(edits, WORKERS * INCREMENTS);
  await assert.rejects(datastore.insert({ key: list, data: {} }), { code: ALREADY_EXISTS });

  const pages = [];
  for (let info = {}; info.moreResults !== Datastore.NO_MORE_RESULTS; ) {
    const query = tasks().hasAncestor(list).order("due", { descending: true }).limit(155);
    let page;
    [page, info] = await (info.endCursor ? query.start(info.endCursor) : query).run();
    pages.push(numbers(page));
  }
  assert.deepEqual([pages.length, pages.flat()], [4, range(TASKS).reverse()]);

  const [[resumed]] = await tasks().order("number").start(bookmark).limit(1).run();
  assert.deepEqual([resumed.number, resumed.due, resumed.steps], [7, task(7).due, [{ n: 1 }]]);
  const begunByItsFirstRead = datastore.transaction();
  assert.equal((await begunByItsFirstRead.runQuery(tasks()))[0].length, TASKS);
  await begunByItsFirstRead.commit();
  const [files] = await datastore.createQuery("File").select("__key__").run();
  assert.equal((await datastore.get(files.map((file) => file[Datastore.KEY])))[0].length, 24);
  const either = or([new PropertyFilter("number", "<", 2), new PropertyFilter("number", "=", 99)]);
  assert.deepEqual(numbers((await tasks().filter(either).order("number").run())[0]), [0, 1, 99]);
  const done = datastore.createAggregationQuery(tasks().filter(new PropertyFilter("isDone", "=", true)));
  assert.deepEqual((await datastore.runAggregationQuery(done.count("n")))[0], [{ n: TASKS / 2 }]);
}

(process.argv[2] === "first" ? fill() : Promise.resolve()).then(check);
