/** Where the embedded services, evals and the console keep their files, relative to the working directory. */
export const DATA_FOLDER = '.perdure';
/** In that folder: the addresses of the embedded services, while they run. */
export const SERVICES_FILE = 'services.json';
