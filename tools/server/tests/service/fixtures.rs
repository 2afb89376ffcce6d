//! A server on a simulated disk, and short ways to write its requests.

use kindred_db::{Collation, Db, Rules};
use kindred_harness::SimDisk;
use kindred_server::{Datastore, Method};
use kindred_wire::{Code, Encoding, Result};
use serde_json::{Value as Json, json};

pub struct Served {
    pub db: Db,
    pub datastore: Datastore,
}

impl Served {
    pub fn new() -> Self {
        Self::with_rules(Rules::Modern)
    }

    pub fn with_rules(rules: Rules) -> Self {
        Self::on(&SimDisk::new(1), rules)
    }

    pub fn on(disk: &SimDisk, rules: Rules) -> Self {
        let options = disk.options().rules(rules).collation(Collation::Datastore);
        let db = options.open("/store").unwrap();
        Self { datastore: Datastore::new(db.clone()).unwrap(), db }
    }

    /// In the project `p`, unless the request names another.
    pub fn call(&self, method: Method, request: Json) -> Result<Json> {
        let project = request.get("projectId").is_none().then_some("p");
        let response =
            self.datastore.call(method, Encoding::Json, project, request.to_string().as_bytes())?;
        Ok(serde_json::from_slice(&response).unwrap())
    }

    pub fn write(&self, mutations: Json) -> Result<Json> {
        self.call(Method::Commit, json!({"mode": "NON_TRANSACTIONAL", "mutations": mutations}))
    }

    pub fn put(&self, path: &str, properties: Json) -> Json {
        self.write(json!([{"upsert": entity(path, properties)}])).unwrap()
    }

    pub fn begin(&self) -> Json {
        self.call(Method::BeginTransaction, json!({})).unwrap()["transaction"].clone()
    }

    pub fn commit(&self, transaction: &Json, mutations: Json) -> Result<Json> {
        self.call(Method::Commit, json!({"transaction": transaction, "mutations": mutations}))
    }

    pub fn lookup(&self, path: &str, options: Json) -> Result<Json> {
        self.call(Method::Lookup, json!({"keys": [key(path)], "readOptions": options}))
    }

    /// The entity's properties, or null.
    pub fn get(&self, path: &str) -> Json {
        properties_found(self.lookup(path, json!({})))
    }

    pub fn gql(&self, text: &str, options: Json) -> Result<Json> {
        let is_counting = text.contains("COUNT") || text.contains("SUM(");
        let method = if is_counting { Method::RunAggregationQuery } else { Method::RunQuery };
        self.call(method, json!({"gqlQuery": {"queryString": text, "allowLiterals": true}, "readOptions": options}))
    }
}

pub fn properties_found(response: Result<Json>) -> Json {
    response.unwrap()["found"][0]["entity"]["properties"].clone()
}

/// Of a path such as `A:1/B:name`, or `A` for one that needs an id.
pub fn key(path: &str) -> Json {
    let element = |text: &str| match text.split_once(':') {
        None => json!({"kind": text}),
        Some((kind, id)) if id.parse::<i64>().is_ok() => json!({"kind": kind, "id": id}),
        Some((kind, name)) => json!({"kind": kind, "name": name}),
    };
    json!({"path": Vec::from_iter(path.split('/').map(element))})
}

pub fn value(plain: Json) -> Json {
    match plain {
        Json::Null => json!({"nullValue": null}),
        Json::Bool(_) => json!({"booleanValue": plain}),
        Json::Number(number) if number.is_f64() => json!({"doubleValue": number}),
        Json::Number(number) => json!({"integerValue": number.to_string()}),
        Json::String(_) => json!({"stringValue": plain}),
        Json::Array(elements) if elements.is_empty() => json!({"arrayValue": {}}),
        Json::Array(elements) => {
            json!({"arrayValue": {"values": Vec::from_iter(elements.into_iter().map(value))}})
        }
        Json::Object(members) if members.is_empty() => json!({"entityValue": {}}),
        Json::Object(_) => json!({"entityValue": {"properties": typed(plain)}}),
    }
}

/// A plain object as properties.
pub fn typed(plain: Json) -> Json {
    plain
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, plain)| (name.clone(), value(plain.clone())))
        .collect()
}

pub fn entity(path: &str, plain: Json) -> Json {
    json!({"key": key(path), "properties": typed(plain)})
}

#[track_caller]
pub fn assert_fails(outcome: Result<Json>, code: Code, words: &str) {
    let fault = outcome.unwrap_err();
    assert!(fault.code == code && fault.message.contains(words), "{fault}");
}
