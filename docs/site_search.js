// site_search.py defines SEARCH_WORKER, the text of the theme's worker, above this.
window.Worker = class extends Worker {
  // A page on the disk may not start a worker from a file.
  constructor() {
    super(URL.createObjectURL(new Blob([SEARCH_WORKER], {type: "text/javascript"})))
  }

  postMessage(message) {
    if (typeof message.data !== "string") return super.postMessage(message)
    // The worker would take the signs in "--resume" or "module:Class" for operators, and give up.
    const words = message.data.replace(/[-+:~^\s]+/g, " ").trim()
    // It matches the start of a word, so without its last e, "resume" also finds "Resuming".
    super.postMessage({...message, data: words.replace(/(\w{5})e\b/g, "$1")})
  }
}
