//! A user of the console, without a script.

use quoron_common::client::Address;
use reqwest::{Client, Response, header, redirect::Policy};

pub struct Browser {
    client: Client,
    pub node: Address,
    /// As the node has set it.
    pub session: String,
}

impl Browser {
    pub async fn sign_in(node: &Address, token: &str) -> Self {
        let client = Client::builder().redirect(Policy::none()).build().unwrap();
        let mut browser = Self { client, node: node.clone(), session: String::new() };
        let response = browser.post("/sign-in", &format!("token={}", token.trim()), "same-origin").await;
        let mut cookies = response.headers().get_all(header::SET_COOKIE).iter().map(|it| it.to_str().unwrap());
        browser.session = cookies.find(|it| it.starts_with("quoron-session=")).unwrap_or_default().to_owned();
        browser
    }

    fn request(&self, method: reqwest::Method, path: &str) -> reqwest::RequestBuilder {
        let cookie = self.session.split(';').next().unwrap();
        self.client.request(method, format!("http://{}{path}", self.node)).header(header::COOKIE, cookie)
    }

    pub async fn get(&self, path: &str) -> Response {
        self.request(reqwest::Method::GET, path).send().await.unwrap()
    }

    /// `site` is what a browser says of the page that the form is on.
    pub async fn post(&self, path: &str, form: &str, site: &str) -> Response {
        self.request(reqwest::Method::POST, path)
            .header("sec-fetch-site", site)
            .body(form.to_owned())
            .send()
            .await
            .unwrap()
    }

    pub async fn page(&self, path: &str) -> String {
        let response = self.get(path).await;
        assert_eq!(response.status(), 200, "{path}");
        response.text().await.unwrap()
    }
}
